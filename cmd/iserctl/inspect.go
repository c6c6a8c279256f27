package main

import (
	"github.com/spf13/cobra"

	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/tool/inspect"
	"github.com/iserctl/iserctl/internal/tool/scrub"
	"github.com/iserctl/iserctl/pi"
)

func newInspectCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "inspect URL",
		Short: "Describe a LUN, or one of its blocks",
		Long: `Inspect shows a LUN's identity, size, limits and protection, and the keys that
the login settled on. With --lba it adds that block's tuple and what a check of
it finds. It uses a session of its own, so the LUN may be attached.`,
		Example: `  iserctl inspect iser://192.0.2.7/iqn.2003-01.com.example:disks/0
  iserctl inspect iser://192.0.2.7/iqn.2003-01.com.example:disks/0 --lba 4242 --json`,
		Args: operands("URL"),
	}
	var opts connect.Options
	conn := connectFlags(cmd, &opts)
	conn.add("pi", "`auto|require|off`; off describes a LUN whose PI cannot be used")
	lba := blockFlag(cmd, "lba", "also show the block at `LBA`")
	asJSON := jsonFlag(cmd)

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		oneBlock := cmd.Flags().Changed("lba")
		if oneBlock && opts.PI == connect.PIOff {
			return usagef("--lba reads a tuple, which --pi off forbids")
		}
		ctx := untilSignal()
		disk, err := conn.open(ctx, args[0], nil)
		if err != nil {
			return err
		}
		defer closeAfter(ctx, disk)()

		report := inspect.Describe(opts.URL.String(), disk.Info(), disk.Keys())
		if oneBlock {
			if report.PIType == pi.None {
				return exit.Errorf(exit.FatalLogin, "the LUN has no protection information, so its blocks have no tuples; leave out --lba")
			}
			block, err := scrub.Examine(ctx, disk, *lba)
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
