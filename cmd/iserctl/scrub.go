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

	"github.com/iserctl/iserctl/internal/attach/rundir"
	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/base/size"
	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/tool/scrub"
	"github.com/iserctl/iserctl/iscsi/lun"
	"github.com/iserctl/iserctl/pi"
)

// scrubFlags are those that do not say how to reach the LUN.
type scrubFlags struct {
	lba, blocks                  *uint64
	rate                         size.Bytes
	readHoles, strict, allowNoPI bool
	repairFrom, saveDir          string
	asJSON                       *bool
}

func newScrubCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "scrub DISK",
		Short: "Check every block of a LUN against its PI, and mend bad ones",
		Long: `Scrub reads a LUN and lists the blocks that fail a check or cannot be read. It
skips holes, and uses a session of its own, so the LUN may be attached and in
use. It exits 1 if a bad block is left. Interrupted, it reports what it did.

Only with --repair-from does it write. It then takes a bad block from a raw
backup or a mirror, if that copy matches the block's stored tuple, and saves the
bytes that it replaces. If you have the LUN attached, the repair goes through
that attachment. No other host may be writing to the LUN meanwhile.`,
		Example: `  iserctl scrub iser://192.0.2.7/iqn.2003-01.com.example:disks/0 --rate 100MiB
  sudo iserctl scrub /dev/nbd0 --lba 4096 --blocks 256 --json
  sudo iserctl scrub /dev/nbd0 --repair-from /backup/disk.img`,
		Args: operands("disk"),
	}
	opts := connect.Options{PI: connect.PIAuto, ReadOnly: true}
	conn, flags := connectFlags(cmd, &opts), cmd.Flags()
	f := scrubFlags{
		lba:    blockFlag(cmd, "lba", "start at `LBA`"),
		blocks: blockFlag(cmd, "blocks", "stop after `N` blocks instead of at the end"),
		asJSON: jsonFlag(cmd),
	}
	flags.Var(&f.rate, "rate", "read at most this much in a second")
	cmd.Flag("rate").DefValue = "0" // which the help leaves out
	flags.BoolVar(&f.readHoles, "read-holes", false, "also read what the target calls a hole")
	flags.BoolVar(&f.strict, "strict", false, "also exit 1 if an allocated block is unprotected")
	flags.BoolVar(&f.allowNoPI, "allow-no-pi", false, "if the LUN has no PI, check that its blocks can be read")
	flags.StringVar(&f.repairFrom, "repair-from", "", "mend bad blocks from the copy in `SOURCE`: a raw file, a device or a URL")
	flags.StringVar(&f.saveDir, "save-dir", "", "save the replaced bytes in `DIR` instead of the state folder")

	cmd.RunE = func(_ *cobra.Command, args []string) error {
		switch err := refuseEmpty(flags, "repair-from", "save-dir"); {
		case err != nil:
			return err
		case flags.Changed("blocks") && *f.blocks == 0 || flags.Changed("rate") && f.rate == 0:
			return usagef("--blocks and --rate cannot be 0")
		case f.saveDir != "" && f.repairFrom == "":
			return usagef("--save-dir needs --repair-from")
		}
		var s scrub.Summary
		began := time.Now()
		err := f.run(untilSignal(), conn, args[0], &s)
		// A scrub of a part says nothing of the LUN, and neither does a mistake in the command.
		if history := scrubHistory(); history != "" && *f.lba == 0 && *f.blocks == 0 && exit.CodeOf(err) != exit.BadArgument {
			s.URL = opts.URL.String()
			if err := history.Note(&s, began, exit.CodeOf(err)); err != nil {
				note("warning: the metrics will lack this scrub: %v", err)
			}
		}
		return err
	}
	return cmd
}

func scrubHistory() scrub.History {
	dir, err := rundir.StateDir()
	if err != nil {
		return ""
	}
	return scrub.HistoryIn(dir)
}

// run scrubs the disk with that name, and fills s in as far as it gets.
func (f *scrubFlags) run(ctx context.Context, conn *connection, name string, s *scrub.Summary) error {
	disk, closeNow, err := conn.openToRead(ctx, name)
	if err != nil {
		return err
	}
	defer closeNow()

	info := disk.Info()
	switch {
	case info.PIType != pi.None:
	case f.repairFrom != "":
		return exit.Errorf(exit.FatalLogin, "the LUN has no protection information, so nothing could vouch for the copy")
	case !f.allowNoPI:
		return exit.Errorf(exit.FatalLogin, "the LUN has no protection information, so there is nothing to check its blocks against; "+
			"--allow-no-pi checks that they can be read")
	}
	r, err := scrub.Range{LBA: *f.lba, Blocks: *f.blocks}.Within(info)
	if err != nil {
		return err
	}
	mend := func(context.Context, []scrub.Block) error { return nil }
	if f.repairFrom != "" {
		repair, end, err := f.startRepair(ctx, disk, *conn.opts)
		if err != nil {
			return err
		}
		defer end()
		mend, s.Repair = repair.Mend, &repair.Totals
	}
	s.URL, s.PIType, s.BlockSize, s.FirstLBA, s.Blocks = conn.opts.URL.String(), info.PIType, info.BlockSize, r.LBA, r.Blocks
	if err := f.scan(ctx, disk, s, mend); err != nil {
		return err
	}
	return f.verdict(s)
}

// scan scrubs the range that s names, and completes and prints s however that ends.
func (f *scrubFlags) scan(ctx context.Context, disk scrub.Disk, s *scrub.Summary, mend func(context.Context, []scrub.Block) error) (err error) {
	// The heap is mostly read buffers, which cost the collector nothing. By default
	// a long scrub would come to hold as much again in garbage.
	debug.SetGCPercent(20)
	blockSize, next := int64(s.BlockSize), s.FirstLBA
	bar, out := newProgressBar(int64(s.Blocks)*blockSize), scrub.NewPrinter(os.Stdout, s.BlockSize, *f.asJSON)
	o := scrub.Options{Rate: int64(f.rate), ReadHoles: f.readHoles}
	s.Totals, err = scrub.Run(ctx, disk, scrub.Range{LBA: s.FirstLBA, Blocks: s.Blocks}, o, func(bad []scrub.Block, sofar scrub.Totals) error {
		defer func() { _ = bar.Set64(int64(sofar.Done) * blockSize) }()
		if err := mend(ctx, bad); err != nil { // next stays, so that a new run has these blocks again
			_ = bar.Clear()
			return errors.Join(err, out.List(bad, next))
		}
		if next = s.FirstLBA + sofar.Done; len(bad) == 0 && !out.Waiting() {
			return nil
		}
		_ = bar.Clear()
		return out.List(bad, next)
	})
	_ = bar.Clear()

	s.Complete = next == s.FirstLBA+s.Blocks
	if err := out.Finish(*s); err != nil {
		return err
	}
	if ctx.Err() != nil && err != nil {
		err = errors.New("interrupted")
	}
	if err != nil {
		return fmt.Errorf("%w; go on with --lba %d --blocks %d", err, next, s.FirstLBA+s.Blocks-next)
	}
	return nil
}

// verdict returns what is wrong with a LUN that was scrubbed to the end.
func (f *scrubFlags) verdict(s *scrub.Summary) (err error) {
	switch {
	case s.Left() == 0:
	case s.Repair != nil:
		err = fmt.Errorf("bad blocks left: %d; another copy may mend them, and writing a block again heals it", s.Left())
	case s.PIType == pi.None:
		err = fmt.Errorf("bad blocks: %d; writing a block again heals it", s.Bad)
	default:
		err = fmt.Errorf("bad blocks: %d; writing a block again heals it, and --repair-from does that from a backup", s.Bad)
	}
	if f.strict && s.UnprotectedAllocated > 0 {
		err = errors.Join(err, fmt.Errorf(`allocated blocks that are unprotected: %d; `+
			`if the target is iserctl's, "iserctl target --protect" gives them tuples`, s.UnprotectedAllocated))
	}
	return err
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

// openToRead opens a disk to which nothing is written, until ctx ends or closeNow is called.
func (c *connection) openToRead(ctx context.Context, name string) (_ *lun.Disk, closeNow func(), err error) {
	disk, err := c.open(ctx, name, nil)
	if err != nil {
		return nil, nil, err
	}
	return disk, closeAfter(ctx, disk), nil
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
