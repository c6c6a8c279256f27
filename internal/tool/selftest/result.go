package selftest

import (
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/iserctl/iserctl/internal/base/exit"
)

// Status is the outcome of a Case or a Mode.
type Status string

// The outcomes.
const (
	OK      Status = "ok"
	Failed  Status = "failed"
	Limit   Status = "limit"   // a case failed in a way that is known of the driver
	Skipped Status = "skipped" // a case was not run, or a mode not to its end
	Absent  Status = "absent"  // the device does not have a mode
)

// Case is the result of one conformance case.
type Case struct {
	Name   string `json:"name"`
	Status Status `json:"status"`
	Detail string `json:"detail,omitzero"`
}

// Mode is the result of one registration mode.
type Mode struct {
	Name   string `json:"name"`
	Status Status `json:"status"`
	// Auto says that --registration auto picks this mode.
	Auto bool `json:"auto"`
	// Detail says why no case ran, or has the warning that a login would give.
	Detail string  `json:"detail,omitzero"`
	Limits *Limits `json:"limits,omitzero"`
	Cases  []Case  `json:"cases"`

	stuck bool // a case is still running
}

// Limits is what a connection is offered in one mode.
type Limits struct {
	SendQueue        int  `json:"send_queue"`
	ReadsServed      int  `json:"reads_served"`
	ReadsIssued      int  `json:"reads_issued"`
	RemoteInvalidate bool `json:"remote_invalidate"`
}

// Result has the modes that were tried. Scripts rely on its JSON form. Its texts are Anonymous.
type Result []Mode

// Err sums up the failures, and has their exit code.
func (r Result) Err() error {
	var failed []string
	code := exit.Failure
	for _, m := range r {
		if m.Status == Failed {
			failed = append(failed, m.Name)
		}
		if m.stuck {
			code = exit.Timeout
		}
	}
	if failed == nil {
		return nil
	}
	return exit.Errorf(code, "the self-test failed with %s", strings.Join(failed, ", "))
}

// String returns a line for each mode, a table of the cases, and the details of those that did not pass.
func (r Result) String() string {
	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, m := range r {
		fmt.Fprintf(table, "%s\t%s\t%s\n", m.Name, m.Status, m.summary())
	}
	tried := slices.DeleteFunc(slices.Clone(r), func(m Mode) bool { return len(m.Cases) == 0 })
	if len(tried) > 0 {
		fmt.Fprint(table, "\nCASE")
		for _, m := range tried {
			fmt.Fprint(table, "\t", m.Name)
		}
		fmt.Fprintln(table)
	}
	var notes []string
	for _, name := range tried.caseNames() {
		fmt.Fprint(table, name)
		for _, m := range tried {
			c := Case{Status: "-"} // it does not apply
			if i := slices.IndexFunc(m.Cases, func(c Case) bool { return c.Name == name }); i >= 0 {
				c = m.Cases[i]
			}
			fmt.Fprint(table, "\t", c.Status)
			switch c.Status {
			case Failed:
				notes = append(notes, fmt.Sprintf("failed: %s with %s: %s\n", name, m.Name, c.Detail))
			case Limit:
				notes = append(notes, fmt.Sprintf("limit: %s: %s\n", name, c.Detail))
			case Skipped:
				notes = append(notes, fmt.Sprintf("skipped: %s\n", c.Detail))
			}
		}
		fmt.Fprintln(table)
	}
	table.Flush()
	if slices.Sort(notes); notes != nil {
		text.WriteString("\n" + strings.Join(slices.Compact(notes), ""))
	}
	return text.String()
}

func (m Mode) summary() string {
	var parts []string
	if m.Auto {
		parts = append(parts, "picked by auto")
	}
	if l := m.Limits; l != nil {
		revoker := map[bool]string{false: "without", true: "with"}[l.RemoteInvalidate]
		parts = append(parts, fmt.Sprintf("%d requests, %d Reads served and %d issued, %s remote invalidation", l.SendQueue, l.ReadsServed, l.ReadsIssued, revoker))
	}
	if m.Detail == "" || parts == nil {
		return strings.Join(parts, "; ") + m.Detail
	}
	return strings.Join(parts, "; ") + "\n\t\t" + m.Detail
}

// caseNames merges the names of all modes, and keeps their order.
func (r Result) caseNames() (names []string) {
	for _, m := range r {
		next := 0
		for _, c := range m.Cases {
			if i := slices.Index(names, c.Name); i >= 0 {
				next = i
			} else {
				names = slices.Insert(names, next, c.Name)
			}
			next++
		}
	}
	return names
}
