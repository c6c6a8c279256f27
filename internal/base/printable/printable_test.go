package printable

import "testing"

func TestLineEscapesOnlyWhatDoesNotPrint(t *testing.T) {
	for in, want := range map[string]string{
		`plain "tëxt" \ 100%`: `plain "tëxt" \ 100%`,
		"a\r\nb\tc":           `a\r\nb\tc`,
		"\x1b[2J\x00\x7f":     `\x1b[2J\x00\x7f`,
		"\x9b\u009b\u202e":    `\x9b\u009b\u202e`,
	} {
		if got := Line(in); got != want {
			t.Errorf("Line(%q) = %s, want %s", in, got, want)
		}
	}
}
