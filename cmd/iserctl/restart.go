package main

import (
	"fmt"

	"github.com/spf13/cobra"
)

func newRestartCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "restart DEVICE|NBD-SOCKET|URL",
		Short: "Hand an attachment over to this binary",
		Long: `Restart has the attachment's process drain, flush and then run this binary in
place of its own, for example after an upgrade. A kernel device may be mounted
and in use: its I/O waits for a moment. Clients of an NBD socket must connect again.`,
		Example: `  sudo iserctl restart /dev/nbd0`,
		Args:    operands("device, socket or URL"),
	}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		entries, err := selectAttachments(cmd.Context(), args)
		if err != nil {
			return err
		}
		status, err := entries[0].Restart(cmd.Context())
		switch {
		case err != nil:
		case *asJSON:
			err = printJSON(status)
		default:
			_, err = fmt.Println(status.Device)
		}
		return err
	}
	return cmd
}
