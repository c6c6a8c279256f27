package main

import (
	"cmp"
	"fmt"
	"os"
	"strings"
	"unicode/utf8"

	"golang.org/x/term"

	"github.com/iserctl/iserctl/internal/base/printable"
	"github.com/iserctl/iserctl/internal/base/wrap"
)

// terminalWidth returns the columns of standard output, or 0 if that is no terminal. Only
// a terminal gets its text fitted: a script reads the same lines and fields as ever.
func terminalWidth() int {
	const usual = 80 // a serial console does not say
	width, _, err := term.GetSize(int(os.Stdout.Fd()))
	if err != nil {
		return 0
	}
	return cmp.Or(width, usual)
}

// wantsColour reports whether a terminal may get it.
func wantsColour() bool {
	return os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb" && os.Getenv("TERM") != ""
}

// printFitted is printTable for rows that begin with their titles, and whose last few columns can be long.
func printFitted(rows [][]any, long int) error {
	width := terminalWidth()
	if width == 0 {
		return printTable(rows)
	}
	_, err := fmt.Print(fitTable(rows, long, width))
	return err
}

// fitTable moves up to long columns from the end of each row to lines below it. If that is not enough,
// a long first cell gets a line above. A row that begins with a space is a remark on the last one.
func fitTable(rows [][]any, long, width int) string {
	const gap = 2
	cells, widths := make([][]string, len(rows)), make([]int, len(rows[0]))
	for i, row := range rows {
		for j, cell := range row {
			cells[i] = append(cells[i], printable.Line(fmt.Sprint(cell)))
			widths[j] = max(widths[j], utf8.RuneCountInString(cells[i][j]))
		}
	}
	excess := -gap - width
	for _, w := range widths {
		excess += w + gap
	}
	kept := len(widths)
	for ; excess > 0 && kept > len(widths)-long; kept-- {
		excess -= widths[kept-1] + gap
	}
	if excess > 0 { // to the widest cell that fits
		room := widths[0] - excess
		widths[0] = len(cells[0][0])
		for _, row := range cells {
			if w := utf8.RuneCountInString(row[0]); w <= room {
				widths[0] = max(widths[0], w)
			}
		}
	}

	var b strings.Builder
	for i, row := range cells {
		if strings.HasPrefix(row[0], " ") && kept < len(row) {
			b.WriteString(wrap.Text("  ", strings.Join(row, " "), 2*gap, width))
			continue
		}
		if utf8.RuneCountInString(row[0]) > widths[0] {
			b.WriteString(row[0] + "\n")
			row[0] = ""
		}
		for j, cell := range row[:kept-1] {
			fmt.Fprintf(&b, "%-*s", widths[j]+gap, cell)
		}
		b.WriteString(row[kept-1] + "\n")
		for _, cell := range row[kept:] {
			if i > 0 && cell != "-" {
				b.WriteString(strings.Repeat(" ", max(min(gap, width-utf8.RuneCountInString(cell)), 0)) + cell + "\n")
			}
		}
	}
	return b.String()
}
