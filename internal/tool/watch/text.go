package watch

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/iserctl/iserctl/internal/base/printable"
	"github.com/iserctl/iserctl/internal/base/wrap"
)

// columns lie between the time and the state. Their widths are fixed, since a
// line is printed before the next is known.
var columns = []struct {
	title        string
	wide, narrow int // the narrow table lacks those with 0
	cell         func(*Activity) string
}{
	{"R-IOPS", 7, 6, func(a *Activity) string { return fmt.Sprintf("%.0f", a.Read.IOPS) }},
	{"W-IOPS", 7, 6, func(a *Activity) string { return fmt.Sprintf("%.0f", a.Write.IOPS) }},
	{"R-MiB/s", 7, 7, func(a *Activity) string { return fmt.Sprintf("%.1f", a.Read.MiBPerSec) }},
	{"W-MiB/s", 7, 7, func(a *Activity) string { return fmt.Sprintf("%.1f", a.Write.MiBPerSec) }},
	{"P50", 6, 6, func(a *Activity) string { return brief(a.Latency.P50) }},
	{"P99", 6, 6, func(a *Activity) string { return brief(a.Latency.P99) }},
	{"P99.9", 6, 0, func(a *Activity) string { return brief(a.Latency.P999) }},
	{"DEPTH", 5, 0, func(a *Activity) string { return fmt.Sprintf("%.1f", a.Depth) }},
	{"ERRORS", 6, 6, func(a *Activity) string { return fmt.Sprint(a.Counts.Errors) }},
	{"RECONN", 6, 0, func(a *Activity) string { return fmt.Sprint(a.Counts.Reconnects) }},
	{"VERIFIED", 8, 0, func(a *Activity) string { return fmt.Sprint(a.Counts.PIBlocksVerified) }},
	{"UNCHECKED", 9, 9, func(a *Activity) string { return fmt.Sprint(a.Counts.PIBlocksUnchecked) }},
	{"FAILED", 6, 0, func(a *Activity) string { return fmt.Sprint(a.Counts.PIBlocksFailed) }},
}

// Header returns the line of titles for Report.Line.
func Header() string { return header(false) }

func header(narrow bool) string {
	return line(narrow, "TIME", "STATE", func(i int) string { return columns[i].title })
}

// Line returns r as a row of a table.
func (r Report) Line() string {
	state := printable.Line(string(r.State))
	if r.Restarted {
		state += " (restarted)"
	}
	return line(false, r.Time.Format(time.TimeOnly), state, func(i int) string {
		if r.Activity == nil {
			return "-"
		}
		return columns[i].cell(r.Activity)
	})
}

func line(narrow bool, first, last string, cell func(column int) string) string {
	var b strings.Builder
	fmt.Fprintf(&b, "%-*s", len(time.TimeOnly), first)
	for i, c := range columns {
		width := c.wide
		if narrow {
			width = c.narrow
		}
		if width > 0 {
			fmt.Fprintf(&b, " %*s", width, cell(i))
		}
	}
	return b.String() + " " + last
}

// narrowWidth is what the narrow table fits.
const narrowWidth = 80

// Fits reports whether a terminal of that width has room for Report.Line. If not, there is the narrow table.
func Fits(width int) bool { return width >= len(Header())-len("STATE")+len("running (restarted)") }

// NarrowHeader returns the line of titles for Report.NarrowLines.
func NarrowHeader() string { return header(true) }

// NarrowLines returns r in 80 columns. The rare events that have no column there get a second line.
func (r Report) NarrowLines() string {
	at, state := r.Time.Format(time.TimeOnly), printable.Line(string(r.State))
	var events []string
	if r.Restarted {
		events = append(events, "restarted")
	}
	text := at + " " + state
	if a := r.Activity; a != nil {
		text = line(true, at, state, func(i int) string { return shorten(columns[i].cell(a), columns[i].narrow) })
		if n := a.Counts.Reconnects; n > 0 {
			events = append(events, fmt.Sprint("reconnects: ", n))
		}
		if n := a.Counts.PIBlocksFailed; n > 0 {
			events = append(events, fmt.Sprint("blocks that FAILED their PI check: ", n))
		}
	}
	if indent := len(time.TimeOnly) + 1; events != nil {
		text += "\n" + strings.TrimSuffix(wrap.Text(strings.Repeat(" ", indent), strings.Join(events, ", "), indent, narrowWidth), "\n")
	}
	return text
}

// shorten gives a number in thousands, millions and so on if it is too wide, and a time without its fraction.
func shorten(cell string, width int) string {
	if len(cell) <= width {
		return cell
	}
	digits := strings.TrimRight(cell, "ms")
	n, _ := strconv.ParseFloat(digits, 64)
	if unit := cell[len(digits):]; unit != "" {
		return fmt.Sprintf("%.0f%s", n, unit)
	}
	for _, prefix := range "kMGTPE" {
		n /= 1000
		if cell = fmt.Sprintf("%.0f%c", n, prefix); len(cell) <= width {
			break
		}
	}
	return cell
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
