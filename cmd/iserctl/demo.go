package main

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/iserctl/iserctl/internal/tool/demo"
)

func newDemoCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "demo",
		Short: "Watch a protected disk catch a flipped bit",
		Long: `Demo starts a target in a temporary folder, logs in, writes and verifies data,
flips one bit in the target's file, shows the read refused, and cleans up. It
needs no root and no adapter. It uses /dev/nbdX and fio if it can.`,
		Example: "  iserctl demo",
		Args:    operands(),
		RunE:    func(*cobra.Command, []string) error { return demo.Run(untilSignal(), os.Stdout) },
	}
}
