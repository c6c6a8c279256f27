package doctor

import (
	"fmt"
	"slices"
	"strings"

	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/base/printable"
	"github.com/iserctl/iserctl/internal/base/wrap"
)

// Status is the verdict of a Finding.
type Status string

// The verdicts.
const (
	OK      Status = "ok"
	Warning Status = "warning" // something is missing that nothing here depends on
	Failed  Status = "failed"
	Skipped Status = "skipped" // it does not apply, or an earlier failure is in the way
)

// Finding is one result of a check. Scripts rely on its JSON form. Its texts are
// printable, and one line each.
type Finding struct {
	Check  string `json:"check"`
	Status Status `json:"status"`
	Detail string `json:"detail"`
	// Fix is a shell command, and Advice says what it does and where to run it.
	// Every failure has both.
	Advice string `json:"advice,omitzero"`
	Fix    string `json:"fix,omitzero"`

	code exit.Code // of a failure
}

const statusWidth, checkWidth = 9, 16

// String returns the lines for a pipe or a file. The fix has one to itself, to be copied.
func (f Finding) String() string {
	text := fmt.Sprintf("%-*s%-*s%s\n", statusWidth, f.Status, checkWidth, f.Check, f.Detail)
	if f.Fix != "" {
		text += fmt.Sprintf("%*s%s:\n%[1]*[2]s    %[4]s\n", statusWidth, "", f.Advice, f.Fix)
	}
	return text
}

var colours = map[Status]string{Failed: "\x1b[1;31m", Warning: "\x1b[33m"}

// Fitted is String for a terminal of that width. A failure stands out, even without colour.
func (f Finding) Fitted(width int, colour bool) string {
	status := string(f.Status)
	if f.Status == Failed {
		status = strings.ToUpper(status)
	}
	if start := colours[f.Status]; colour && start != "" {
		status = start + status + "\x1b[0m"
	}
	lead := fmt.Sprintf("%s%*s%-*s", status, statusWidth-len(f.Status), "", checkWidth, f.Check)
	text := wrap.Text(lead, f.Detail, statusWidth+checkWidth, width)
	if f.Fix != "" {
		text += wrap.Text(strings.Repeat(" ", statusWidth), f.Advice+":", statusWidth, width) + wrap.Command(f.Fix, statusWidth+4, width)
	}
	return text
}

func finding(status Status, format string, args ...any) Finding {
	return Finding{Status: status, Detail: printable.Line(fmt.Sprintf(format, args...))}
}

func ok(format string, args ...any) Finding      { return finding(OK, format, args...) }
func warning(format string, args ...any) Finding { return finding(Warning, format, args...) }
func skipped(format string, args ...any) Finding { return finding(Skipped, format, args...) }

func failed(code exit.Code, format string, args ...any) Finding {
	return warning(format, args...).failIf(true, code)
}

// failure reports err, which has its exit code.
func failure(err error) Finding { return failed(exit.CodeOf(err), "%v", err) }

// failIf turns a warning about something that is needed into a failure.
func (f Finding) failIf(needed bool, code exit.Code) Finding {
	if needed {
		f.Status, f.code = Failed, code
	}
	return f
}

// fix adds a command. Any text in it from a user, a file or a peer has been through shell.Word.
func (f Finding) fix(advice, command string) Finding {
	f.Advice, f.Fix = printable.Line(advice), command
	return f
}

func (f Finding) only() []Finding { return []Finding{f} }

// tally collects the failures among findings.
type tally struct {
	checks []string
	code   exit.Code
}

func (t *tally) add(f Finding) {
	if f.Status == Failed {
		t.checks, t.code = slices.Compact(append(t.checks, f.Check)), f.code
	}
}

func (t *tally) err() error {
	if t.checks == nil {
		return nil
	}
	return exit.Errorf(t.code, "%s failed: %s", count(len(t.checks), "check"), strings.Join(t.checks, ", "))
}

func count(n int, thing string) string {
	if n != 1 {
		thing += "s"
	}
	return fmt.Sprint(n, " ", thing)
}
