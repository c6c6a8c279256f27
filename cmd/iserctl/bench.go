package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/iserctl/iserctl/internal/base/size"
	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/connect/option"
	"github.com/iserctl/iserctl/internal/host/threads"
	"github.com/iserctl/iserctl/internal/tool/bench"
	"github.com/iserctl/iserctl/iscsi/lun"
	"github.com/iserctl/iserctl/pi"
)

func newBenchCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "bench DISK",
		Short: "Measure a LUN's speed and latency",
		Long: `Bench puts a load on a LUN, without NBD in between, and prints IOPS, MiB/s and
latency percentiles. It uses sessions of its own and only reads, so the LUN may
be attached and in use. A pattern that writes needs --destroy-data. An I/O error
or an interrupt ends the run early: it prints what it measured, and exits 1.`,
		Example: `  iserctl bench iser://192.0.2.7/iqn.2003-01.com.example:disks/0
  iserctl bench iser://192.0.2.7/iqn.2003-01.com.example:disks/0 --pattern read --block-size 1MiB --depth 8 --json`,
		Args: operands("disk"),
	}
	var opts connect.Options
	conn := connectFlags(cmd, &opts)
	load := bench.Load{BlockSize: 4 << 10}
	flags := cmd.Flags()
	conn.add("pi", "")
	conn.add("portal", "")
	conn.add("path-policy", "")
	flags.StringVar(&load.Pattern, "pattern", "randread", "the `NAME` of the load, as in fio: "+bench.Patterns)
	flags.IntVar(&load.MixReads, "read-percent", 50, "make `N` percent of rw or randrw reads")
	flags.Var(&load.BlockSize, "block-size", "the data in one request")
	flags.IntVar(&load.Depth, "depth", 32, "keep `N` requests in flight, over all queues")
	flags.IntVar(&load.Queues, "queues", 1, "spread the I/O over `N` sessions, to use more cores")
	flags.DurationVar(&load.Duration, "duration", 10*time.Second, "how long to run")
	poll := flags.Bool("poll", false, option.ByFlag("poll").Usage)
	destroy := flags.Bool("destroy-data", false, "allow writes, which DESTROY the data anywhere on the LUN")
	asJSON := jsonFlag(cmd)

	cmd.RunE = func(_ *cobra.Command, args []string) error {
		switch err := load.Check(); {
		case err != nil:
			return err
		case flags.Changed("read-percent") && !load.Mixed():
			return usagef("--read-percent needs --pattern rw or randrw")
		case load.Writes() && !*destroy:
			return usagef("--pattern %s overwrites the LUN; if nothing on it is needed, add --destroy-data", load.Pattern)
		}
		opts.Queues, opts.ReadOnly = load.Queues, !load.Writes()
		ctx := untilSignal()
		disk, err := conn.open(ctx, args[0], nil)
		if err != nil {
			return err
		}
		defer closeAfter(ctx, disk)() // what a load writes is not worth a long flush
		if *poll {
			threads.Poll(load.Queues)
		}

		result, err := bench.Run(ctx, disk, load)
		if result == nil {
			return err
		}
		if errors.Is(err, context.Canceled) && ctx.Err() != nil {
			err = errors.New("interrupted")
		}
		return errors.Join(err, printBench(opts.URL.String(), disk, result, *asJSON))
	}
	return cmd
}

func printBench(url string, disk *lun.Disk, r *bench.Result, asJSON bool) error {
	info, stats := disk.Info(), disk.Stats()
	if stats.PIBlocksUnchecked > 0 {
		note("warning: %d of the %d blocks read have no PI to check, as is usual before their first write; written blocks may be slower",
			stats.PIBlocksUnchecked, stats.PIBlocksUnchecked+stats.PIBlocksVerified)
	}
	if asJSON {
		return printJSON(struct {
			URL       string  `json:"url"`
			Transport string  `json:"transport"`
			PIType    pi.Type `json:"pi_type"`
			*bench.Result
		}{url, info.Transport, info.PIType, r})
	}
	protection := "PI off"
	if info.PIType != pi.None {
		protection = fmt.Sprintf("PI type %d", info.PIType)
	}
	fmt.Printf("%s of %v, depth %d, queues %d, %s, %.1f s\n", r.Pattern, size.Bytes(r.BlockSize), r.Depth, r.Queues, protection, r.Seconds)
	return printTable(r.Rows())
}
