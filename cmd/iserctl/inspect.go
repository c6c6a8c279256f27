package main

import (
	"context"
	"fmt"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/tool/inspect"
	"github.com/iserctl/iserctl/internal/tool/scrub"
	"github.com/iserctl/iserctl/pi"
)

func newInspectCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "inspect DISK",
		Short: "Describe a LUN, or one of its blocks",
		Long: `Inspect shows a LUN's identity, size, limits and protection, and the keys that
the login settled on. With --lba it adds that block's tuple and what a check of
it finds. With --data it writes only that block's bytes, even if they are bad.
It uses a session of its own, so the LUN may be attached.`,
		Example: `  iserctl inspect iser://192.0.2.7/iqn.2003-01.com.example:disks/0
  iserctl inspect iser://192.0.2.7/iqn.2003-01.com.example:disks/0 --lba 4242 --json
  sudo iserctl inspect /dev/nbd0 --lba 4242 --data | hexdump -C`,
		Args: operands("disk"),
	}
	var opts connect.Options
	conn := connectFlags(cmd, &opts)
	conn.add("pi", "`auto|require|off`; off describes a LUN whose PI cannot be used")
	lba := blockFlag(cmd, "lba", "also show the block at `LBA`")
	rawData := cmd.Flags().Bool("data", false, "write the bytes of that block to standard output, and nothing else")
	asJSON := jsonFlag(cmd)

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		oneBlock := cmd.Flags().Changed("lba")
		switch {
		case *rawData && (!oneBlock || *asJSON):
			return usagef("--data needs --lba, and cannot go with --json")
		case *rawData && term.IsTerminal(int(os.Stdout.Fd())):
			return usagef("--data writes raw bytes, which a terminal would act on; send them to a file, or to \"hexdump -C\"")
		case oneBlock && !*rawData && opts.PI == connect.PIOff:
			return usagef("--lba reads a tuple, which --pi off forbids")
		}
		ctx := untilSignal()
		disk, closeNow, err := conn.openToRead(ctx, args[0])
		if err != nil {
			return err
		}
		defer closeNow()

		if *rawData {
			return writeData(ctx, disk, *lba)
		}
		report := inspect.Describe(opts.URL.String(), disk.Info(), disk.Keys())
		if oneBlock {
			if report.PIType == pi.None {
				return exit.Errorf(exit.FatalLogin, "the LUN has no protection information, so its blocks have no tuples; leave out --lba, or add --data")
			}
			block, _, err := scrub.Examine(ctx, disk, *lba)
			if err != nil {
				return err
			}
			report.Block = &block
		}
		if *asJSON {
			return printJSON(report)
		}
		return printTable(report.Rows())
	}
	return cmd
}

// writeData writes a block's bytes as they are stored, and warns if they are bad.
func writeData(ctx context.Context, disk scrub.Disk, lba uint64) error {
	block, data, err := scrub.Examine(ctx, disk, lba)
	switch {
	case err != nil:
		return err
	case block.Verdict == scrub.Unreadable:
		return fmt.Errorf("the target gives no bytes for LBA %d: %w", lba, block.Err)
	case block.Verdict == scrub.Bad:
		note("warning: LBA %d: %v", lba, block)
	}
	_, err = os.Stdout.Write(data)
	return err
}
