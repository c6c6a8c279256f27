package targetcmd

import (
	"strings"
	"testing"
	"unicode"

	"github.com/iserctl/iserctl/internal/target"
)

func TestTextFits80ColumnsStaysPrintableAndLosesNothing(t *testing.T) {
	const columns = 80
	long := strings.Repeat("0123456789", 22)
	text := Status{
		Name: long, Config: "/" + strings.Repeat("界", 60), ReloadError: "two\nlines",
		LUNs:     []LUNStatus{{Number: 16383, State: stateRemoving, Size: 1023<<30 + 1<<29, BlockSize: 4096, Path: long, Users: []string{long, "b"}}},
		Sessions: []target.Session{{Initiator: "\x1b[2J\u009b\u202e\t" + long, User: long, Address: "[2001:db8:1:2:3:4:5:6%eth0]:65535"}},
	}.Text(columns)
	for line := range strings.SplitSeq(text, "\n") {
		if len([]rune(line)) > columns && len(strings.Fields(line)) > 1 || strings.ContainsFunc(line, func(r rune) bool { return !unicode.IsPrint(r) }) {
			t.Errorf("%q", line)
		}
	}
	if got := strings.Count(text, long); got != 5 {
		t.Errorf("%d of 5 long names are whole:\n%s", got, text)
	}
}

func TestTextBreaksLinesOnlyBetweenWordsAndNeverForAPipe(t *testing.T) {
	s := Status{ReloadError: strings.Repeat("misspelled ", 20) + "key"}
	if text := s.Text(80); strings.Count(text, "misspelled") != 20 || strings.Contains(text, s.ReloadError) {
		t.Errorf("on a terminal:\n%s", text)
	}
	if text := s.Text(0); !strings.Contains(text, "Refused "+s.ReloadError+"\n") {
		t.Errorf("in a pipe:\n%s", text)
	}
}
