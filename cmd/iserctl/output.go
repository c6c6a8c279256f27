package main

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/iserctl/iserctl/internal/base/printable"
	"github.com/iserctl/iserctl/internal/connect"
)

// note writes one line to standard error. Every message goes through here, so
// none can hold a control character or a secret from the command line.
func note(format string, args ...any) {
	message := connect.Redact(fmt.Sprintf(format, args...), os.Args[1:])
	fmt.Fprintln(os.Stderr, "iserctl:", printable.Line(strings.ReplaceAll(message, "\n", "; ")))
}

func jsonFlag(cmd *cobra.Command) *bool {
	return cmd.Flags().Bool("json", false, "print JSON")
}

func printJSON(v any) error {
	out := json.NewEncoder(os.Stdout)
	out.SetIndent("", "  ")
	out.SetEscapeHTML(false)
	return out.Encode(v)
}

func printTable(rows [][]any) error {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = printable.Line(fmt.Sprint(cell))
		}
		fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	return table.Flush()
}
