package doctor

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/iserctl/iserctl/internal/printable"
)

// plainWord means the same to every shell. One that begins with = would not, to zsh.
var plainWord = regexp.MustCompile(`^[A-Za-z0-9_/.:@+,-][A-Za-z0-9_/.:@+,=-]*$`)

// quote makes text one word of a shell command, on one printable line.
func quote(text string) string {
	switch {
	case plainWord.MatchString(text):
		return text
	case printable.Line(text) == text:
		return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
	}
	// A shell that lacks $'' sees a dollar sign and a quoted text, since no ' is inside.
	var word strings.Builder
	for _, c := range []byte(text) {
		if c < ' ' || c > '~' || strings.IndexByte(`'\!`, c) >= 0 {
			fmt.Fprintf(&word, `\%03o`, c)
		} else {
			word.WriteByte(c)
		}
	}
	return "$'" + word.String() + "'"
}

func command(words ...string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = quote(word)
	}
	return strings.Join(quoted, " ")
}

// sudo returns a command that needs root, for the shell that started us.
func (m *machine) sudo(words ...string) string {
	if m.uid == 0 && !m.viaSudo {
		return command(words...)
	}
	return "sudo " + command(words...)
}

// asUs returns a command that runs as the user that we run as.
func (m *machine) asUs(words ...string) string {
	if m.viaSudo {
		return m.sudo(words...)
	}
	return command(words...)
}

func (m *machine) iserctl(args ...string) string {
	return m.asUs(append([]string{m.program}, args...)...)
}

func (m *machine) edit(path string) string {
	if !filepath.IsAbs(path) { // it could pass for an option
		path = "./" + path
	}
	if m.viaSudo {
		return command("sudoedit", path)
	}
	return "${EDITOR:-vi} " + quote(path)
}
