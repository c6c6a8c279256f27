package doctor

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/iserctl/iserctl/internal/printable"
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
		word := quote(text)
		if printable.Line(word) != word {
			t.Errorf("%q is not printable", word)
		}
		got, err := exec.Command(bash, "--norc", "-c", "printf '<%s>' "+word).Output()
		if err != nil || string(got) != "<"+text+">" {
			t.Errorf("bash read %s as %q, %v", word, got, err)
		}
	})
}

func TestSudoGoesWhereTheUsersShellNeedsIt(t *testing.T) {
	for want, m := range map[string]machine{
		"modprobe nbd; iserctl list":           {},
		"sudo modprobe nbd; sudo iserctl list": {viaSudo: true},
		"sudo modprobe nbd; iserctl list":      {uid: 1000},
	} {
		m.program = "iserctl"
		if got := m.sudo("modprobe", "nbd") + "; " + m.iserctl("list"); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
