package wrap

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/iserctl/iserctl/internal/base/shell"
)

func TestTextKeepsWordsWhole(t *testing.T) {
	got := Text("\x1b[31mbad\x1b[0m ", "één two three 0123456789 0123456789abcdef end", 4, 12)
	if want := "\x1b[31mbad\x1b[0m één two\n    three\n  0123456789\n0123456789abcdef\n    end\n"; got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

func TestShellReadsAWrappedCommandAsBefore(t *testing.T) {
	command := shell.Command("printf", "[%s]", "plain", "two  spaces", "it's a", `back\ slash`, "tab\t and", `" x`) + ` "a \" b" c\ d | tr a-z A-Z`
	run := func(script string) string {
		out, err := exec.Command("bash", "-c", script).CombinedOutput()
		if err != nil {
			t.Fatalf("%s: %v: %s", script, err, out)
		}
		return string(out)
	}
	want := run(command)
	for _, width := range []int{1, 24, 40} {
		wrapped := Command(command, 4, width)
		if got := run(wrapped); got != want {
			t.Errorf("%s printed %q, want %q", wrapped, got, want)
		}
		for line := range strings.Lines(wrapped) {
			if width > 1 && len(line) > width+len("\n") {
				t.Errorf("%q is wider than %d", line, width)
			}
		}
	}
}
