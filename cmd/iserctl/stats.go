package main

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/iserctl/iserctl/internal/attach"
	"github.com/iserctl/iserctl/internal/attach/counter"
	"github.com/iserctl/iserctl/internal/base/size"
	"github.com/iserctl/iserctl/internal/tool/watch"
)

// minInterval keeps a watcher from taking much of an attachment's time.
const minInterval = 100 * time.Millisecond

func newStatsCommand() *cobra.Command {
	cmd := asking(&cobra.Command{
		Use:   "stats DISK",
		Short: "Show an attachment's I/O and PI counters",
		Long: `Stats shows what an attachment has done since its login or its last restart.

With --watch it prints a line for each interval: IOPS, throughput, latency
percentiles, the mean depth, errors, reconnects, and the blocks whose PI was
verified, was unchecked or failed. A narrow terminal gets fewer columns. With
--json each line is an object.`,
		Example: `  sudo iserctl stats /dev/nbd0
  sudo iserctl stats /dev/nbd0 --watch --interval 5s
  iserctl stats disk.sock --json | jq .pi_errors`,
	}, attach.Entry.Stats, printStats)
	flags := cmd.Flags()
	watching := flags.Bool("watch", false, "print a line for each interval, until Ctrl-C or a logout")
	interval := flags.Duration("interval", time.Second, "the time between the lines of --watch")
	count := flags.Int("count", 0, "end --watch after `N` lines")

	once := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		switch {
		case !*watching && (flags.Changed("interval") || flags.Changed("count")):
			return usagef("--interval and --count need --watch")
		case !*watching:
			return once(cmd, args)
		case *interval < minInterval:
			return usagef("--interval must be at least %v", minInterval)
		case flags.Changed("count") && *count < 1:
			return usagef("--count must be at least 1; leave it out to watch until Ctrl-C")
		}
		entry, err := findAttachment(cmd.Context(), args[0])
		if err != nil {
			return err
		}
		show := func(r watch.Report) error { return json.NewEncoder(os.Stdout).Encode(r) }
		if asJSON, _ := flags.GetBool("json"); !asJSON {
			show = startWatchTable()
		}
		return watch.Run(cmd.Context(), *interval, *count, entry.Sample, show)
	}
	return cmd
}

func printStats(e attach.Entry, s counter.Stats) error {
	var rows [][]any
	for _, c := range counter.Table {
		if c.Bytes != "" {
			rows = append(rows, []any{c.Label, fmt.Sprintf("%d (%v)", s.Get(c.Field), size.Bytes(s.Get(c.Bytes)))})
		} else if c.Label != "" {
			rows = append(rows, []any{c.Label, s.Get(c.Field)})
		}
	}
	return printTable(append(rows, []any{"log", e.Log}))
}

// startWatchTable prints the titles, and returns what prints a row. A terminal
// gets the titles again as they scroll away.
func startWatchTable() func(watch.Report) error {
	header, format := watch.Header(), watch.Report.Line
	if width := terminalWidth(); width > 0 && !watch.Fits(width) {
		header, format = watch.NarrowHeader(), watch.Report.NarrowLines
	}
	fmt.Println(header)
	rows := 0
	return func(r watch.Report) error {
		if _, height, err := term.GetSize(int(os.Stdout.Fd())); err == nil && height > 2 && rows >= height-2 {
			fmt.Println(header)
			rows = 0
		}
		text := format(r)
		rows += 1 + strings.Count(text, "\n")
		_, err := fmt.Println(text)
		return err
	}
}
