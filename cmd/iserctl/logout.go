package main

import (
	"github.com/spf13/cobra"

	"github.com/iserctl/iserctl/internal/daemon"
)

func newLogoutCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "logout DEVICE|NBD-SOCKET|URL|--all",
		Short: "Flush and detach a LUN",
		Long: `Logout finishes the pending requests, flushes the target's cache and detaches the
LUN. It exits 28 if the device is mounted or held. It also clears up after an
attachment whose process has died.`,
		Example: `  sudo iserctl logout /dev/nbd0
  iserctl logout --all`,
	}
	all := cmd.Flags().Bool("all", false, "detach every LUN")
	force := cmd.Flags().Bool("force", false, "detach even if the device is in use or nothing answers; unflushed writes may be lost")

	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if *all {
			return operands()(cmd, args)
		}
		return operands("device, socket or URL")(cmd, args)
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		entries, err := selectAttachments(cmd.Context(), args)
		if err != nil {
			return err
		} else if len(entries) == 0 {
			return errNothingAttached
		}
		warnings, err := daemon.Logout(cmd.Context(), entries, *force)
		if warnings != nil {
			note("warning: %v", warnings)
		}
		return err
	}
	return cmd
}
