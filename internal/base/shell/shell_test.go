package shell

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/iserctl/iserctl/internal/base/printable"
)

func FuzzAQuotedTextIsOneWordOfTheShell(f *testing.F) {
	bash, err := exec.LookPath("bash")
	if err != nil {
		f.Skip("bash is not installed")
	}
	for _, text := range []string{
		"", "plain", "two words", "it's", `"`, `\`, "$(echo x)", "`echo x`", "a;b", "*", "~", "#", "!!", "{a,b}", "=ls",
		"line\nbreak", "\x1b[2J'; echo x; '", "\t\\'1", "\xff", "é", "\u202e", "iser://[fe80::1%eth0]:3260/t/0?auth=md5&data_digest=crc32c",
	} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if strings.Contains(text, "\x00") || len(text) > 4096 { // no argument or file name has these
			return
		}
		word := Word(text)
		if printable.Line(word) != word {
			t.Errorf("%q is not printable", word)
		}
		got, err := exec.Command(bash, "--norc", "-c", "printf '<%s>' "+word).Output()
		if err != nil || string(got) != "<"+text+">" {
			t.Errorf("bash read %s as %q, %v", word, got, err)
		}
	})
}
