package textfile

import (
	"slices"
	"strings"
	"testing"
)

func TestLinesUndoesOnlyAnAnnouncedEncoding(t *testing.T) {
	long := strings.Repeat("é\xff", 5000)
	for _, tc := range []struct {
		name, content string
		want          []string
	}{
		{"empty", "", []string{""}},
		{"every line end", "a\nb\r\nc\rd", []string{"a", "b", "c", "d"}},
		{"invalid UTF-8", "caf\xe9\n\xff\xc3", []string{"caf\xe9", "\xff\xc3"}},
		{"long invalid UTF-8", long, []string{long}},
		{"half a mark", "\xff", []string{"\xff"}},
		{"UTF-16 without a mark", "a\x00b\x00", []string{"a\x00b\x00"}},
		{"UTF-8 with a mark", "\uFEFFé\xe9\uFEFF", []string{"é\xe9\uFEFF"}},
		{"only a mark", "\xff\xfe", []string{""}},
		{"UTF-16LE", "\xff\xfe\xe9\x00\r\x00\n\x00\x3d\xd8\x00\xde", []string{"é", "\U0001F600"}},
		{"UTF-16BE", "\xfe\xff\x00\xe9\x00\n\xd8\x3d\xde\x00", []string{"é", "\U0001F600"}},
		{"half a surrogate pair", "\xff\xfe\x3d\xd8a\x00", []string{"\uFFFDa"}},
		{"half a unit", "\xff\xfea\x00b", []string{"a\uFFFD"}},
	} {
		if got := Lines([]byte(tc.content)); !slices.Equal(got, tc.want) {
			t.Errorf("%s: got %q, want %q", tc.name, got, tc.want)
		}
	}
}
