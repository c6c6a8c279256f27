package watch

import (
	"fmt"
	"strings"
	"time"

	"github.com/iserctl/iserctl/internal/base/printable"
)

// columns lie between the time and the state. Their widths are fixed, since a
// line is printed before the next is known.
var columns = []struct {
	title string
	width int
	cell  func(*Activity) string
}{
	{"R-IOPS", 7, func(a *Activity) string { return fmt.Sprintf("%.0f", a.Read.IOPS) }},
	{"W-IOPS", 7, func(a *Activity) string { return fmt.Sprintf("%.0f", a.Write.IOPS) }},
	{"R-MiB/s", 7, func(a *Activity) string { return fmt.Sprintf("%.1f", a.Read.MiBPerSec) }},
	{"W-MiB/s", 7, func(a *Activity) string { return fmt.Sprintf("%.1f", a.Write.MiBPerSec) }},
	{"P50", 6, func(a *Activity) string { return brief(a.Latency.P50) }},
	{"P99", 6, func(a *Activity) string { return brief(a.Latency.P99) }},
	{"P99.9", 6, func(a *Activity) string { return brief(a.Latency.P999) }},
	{"DEPTH", 5, func(a *Activity) string { return fmt.Sprintf("%.1f", a.Depth) }},
	{"ERRORS", 6, func(a *Activity) string { return fmt.Sprint(a.Counts.Errors) }},
	{"RECONN", 6, func(a *Activity) string { return fmt.Sprint(a.Counts.Reconnects) }},
	{"VERIFIED", 8, func(a *Activity) string { return fmt.Sprint(a.Counts.PIBlocksVerified) }},
	{"UNCHECKED", 9, func(a *Activity) string { return fmt.Sprint(a.Counts.PIBlocksUnchecked) }},
	{"FAILED", 6, func(a *Activity) string { return fmt.Sprint(a.Counts.PIBlocksFailed) }},
}

// Header returns the line of titles for Report.Line.
func Header() string { return line("TIME", "STATE", func(i int) string { return columns[i].title }) }

// Line returns r as a row of a table.
func (r Report) Line() string {
	state := printable.Line(string(r.State))
	if r.Restarted {
		state += " (restarted)"
	}
	return line(r.Time.Format(time.TimeOnly), state, func(i int) string {
		if r.Activity == nil {
			return "-"
		}
		return columns[i].cell(r.Activity)
	})
}

func line(first, last string, cell func(column int) string) string {
	var b strings.Builder
	fmt.Fprintf(&b, "%-*s", len(time.TimeOnly), first)
	for i, c := range columns {
		fmt.Fprintf(&b, " %*s", c.width, cell(i))
	}
	return b.String() + " " + last
}

// brief gives d to about three digits, in ASCII.
func brief(d time.Duration) string {
	switch {
	case d == 0:
		return "-"
	case d < time.Millisecond:
		return fmt.Sprintf("%dus", d.Microseconds())
	case d < 100*time.Millisecond:
		return fmt.Sprintf("%.1fms", d.Seconds()*1000)
	case d < time.Second:
		return fmt.Sprintf("%dms", d.Milliseconds())
	}
	return fmt.Sprintf("%.1fs", d.Seconds())
}
