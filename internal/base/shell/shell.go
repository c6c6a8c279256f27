// Package shell writes commands for a user to paste into bash or zsh.
package shell

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/iserctl/iserctl/internal/base/printable"
)

// plainWord means the same to every shell. One that begins with = would not, to zsh.
var plainWord = regexp.MustCompile(`^[A-Za-z0-9_/.:@+,-][A-Za-z0-9_/.:@+,=-]*$`)

// Word makes text one word of a shell command, on one printable line.
func Word(text string) string {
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

// Command returns the command that has these words.
func Command(words ...string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = Word(word)
	}
	return strings.Join(quoted, " ")
}
