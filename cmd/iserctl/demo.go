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
flips one bit in the target's file, shows the read refused, carries a tuple of its
own to the medium, and cleans up. It needs no root and no adapter. If it can, it
uses fio, and /dev/ublkbN with the kernel's PI or else /dev/nbdX.`,
		Example: "  iserctl demo",
		Args:    operands(),
		RunE:    func(*cobra.Command, []string) error { return demo.Run(untilSignal(), os.Stdout) },
	}
}
