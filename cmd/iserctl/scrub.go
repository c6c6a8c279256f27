package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"strconv"
	"strings"
	"time"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/base/size"
	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/tool/scrub"
	"github.com/iserctl/iserctl/iscsi/lun"
	"github.com/iserctl/iserctl/pi"
)

func newScrubCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "scrub URL",
		Short: "Check every block of a LUN against its PI",
		Long: `Scrub reads a LUN and lists each block that fails a check or cannot be read. It
writes nothing and uses a session of its own, so the LUN may be attached and in
use. It exits 1 if it finds a bad block. Interrupted, it reports what it did.`,
		Example: `  iserctl scrub iser://192.0.2.7/iqn.2003-01.com.example:disks/0 --rate 100MiB
  iserctl scrub iser://192.0.2.7/iqn.2003-01.com.example:disks/0 --lba 4096 --blocks 256 --json`,
		Args: operands("URL"),
	}
	opts := connect.Options{PI: connect.PIAuto, ReadOnly: true}
	conn := connectFlags(cmd, &opts)
	lba := blockFlag(cmd, "lba", "start at `LBA`")
	blocks := blockFlag(cmd, "blocks", "stop after `N` blocks instead of at the end")
	var rate size.Bytes
	cmd.Flags().Var(&rate, "rate", "read at most this much in a second")
	cmd.Flag("rate").DefValue = "0" // which the help leaves out
	asJSON := jsonFlag(cmd)

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if cmd.Flags().Changed("blocks") && *blocks == 0 || cmd.Flags().Changed("rate") && rate == 0 {
			return usagef("--blocks and --rate cannot be 0")
		}
		ctx := untilSignal()
		disk, err := conn.open(ctx, args[0], nil)
		if err != nil {
			return err
		}
		defer closeAfter(ctx, disk)()

		info := disk.Info()
		if info.PIType == pi.None {
			return exit.Errorf(exit.FatalLogin, "the LUN has no protection information, so there is nothing to check its blocks against")
		}
		r, err := scrub.Range{LBA: *lba, Blocks: *blocks}.Within(info)
		if err != nil {
			return err
		}
		s := scrub.Summary{URL: opts.URL.String(), PIType: info.PIType, BlockSize: info.BlockSize, FirstLBA: r.LBA, Blocks: r.Blocks}
		return runScrub(ctx, disk, s, int64(rate), scrub.NewPrinter(os.Stdout, *asJSON))
	}
	return cmd
}

// runScrub scrubs the range that s names, and completes and prints s however that ends.
func runScrub(ctx context.Context, disk scrub.Disk, s scrub.Summary, rate int64, out *scrub.Printer) (err error) {
	// The heap is mostly read buffers, which cost the collector nothing. By default
	// a long scrub would come to hold as much again in garbage.
	debug.SetGCPercent(20)
	blockSize := int64(s.BlockSize)
	bar := newProgressBar(int64(s.Blocks) * blockSize)
	s.Totals, err = scrub.Run(ctx, disk, scrub.Range{LBA: s.FirstLBA, Blocks: s.Blocks}, rate, func(bad []scrub.Block, sofar scrub.Totals) error {
		defer func() { _ = bar.Set64(int64(sofar.Done) * blockSize) }()
		if len(bad) == 0 {
			return nil
		}
		_ = bar.Clear()
		return out.List(bad)
	})
	_ = bar.Clear()

	s.Complete = s.Done == s.Blocks
	if err := out.Finish(s); err != nil {
		return err
	}
	if ctx.Err() != nil && err != nil {
		err = errors.New("interrupted")
	}
	switch {
	case err != nil:
		return fmt.Errorf("%w; go on with --lba %d --blocks %d", err, s.FirstLBA+s.Done, s.Blocks-s.Done)
	case s.Bad > 0:
		return fmt.Errorf("bad blocks: %d; writing a block again heals it", s.Bad)
	}
	return nil
}

// newProgressBar returns a bar that shows only if standard error is a terminal.
func newProgressBar(bytes int64) *progressbar.ProgressBar {
	if !term.IsTerminal(int(os.Stderr.Fd())) {
		return progressbar.DefaultBytesSilent(bytes)
	}
	return progressbar.NewOptions64(bytes,
		progressbar.OptionSetWriter(os.Stderr), progressbar.OptionFullWidth(), progressbar.OptionThrottle(100*time.Millisecond),
		progressbar.OptionShowBytes(true), progressbar.OptionUseIECUnits(true), progressbar.OptionShowCount(),
		progressbar.OptionClearOnFinish())
}

// blockFlag adds a number of blocks, in decimal or with 0x. Unlike pflag's own
// numbers it does not take a leading 0 to mean octal.
func blockFlag(cmd *cobra.Command, name, usage string) *uint64 {
	n := new(uint64)
	cmd.Flags().Func(name, usage, func(text string) (err error) {
		base := 10
		if digits, isHex := strings.CutPrefix(text, "0x"); isHex {
			text, base = digits, 16
		}
		if *n, err = strconv.ParseUint(text, base, 64); err != nil {
			return errors.New("want a whole number such as 4096 or 0x1000")
		}
		return nil
	})
	return n
}

// closeAfter closes a disk to which nothing is written, when ctx ends or the
// result is called. Only that takes back reads from a target that has hung.
func closeAfter(ctx context.Context, disk *lun.Disk) (closeNow func()) {
	closeNow = func() {
		const logoutTimeout = 2 * time.Second
		ctx, cancel := context.WithTimeout(context.Background(), logoutTimeout)
		defer cancel()
		_ = disk.Close(ctx)
	}
	context.AfterFunc(ctx, closeNow)
	return closeNow
}
