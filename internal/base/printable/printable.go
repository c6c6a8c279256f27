// Package printable keeps text from a user or a peer from acting on a terminal.
package printable

import (
	"strconv"
	"strings"
	"unicode/utf8"
)

// Line returns s with everything that does not print, line breaks included,
// written as a Go escape.
func Line(s string) string {
	var b strings.Builder
	for s != "" {
		r, n := utf8.DecodeRuneInString(s)
		if invalid := r == utf8.RuneError && n == 1; invalid || !strconv.IsPrint(r) {
			b.WriteString(strings.Trim(strconv.Quote(s[:n]), `"`))
		} else {
			b.WriteString(s[:n])
		}
		s = s[n:]
	}
	return b.String()
}
