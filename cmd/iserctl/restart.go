package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/iserctl/iserctl/internal/attach"
	"github.com/iserctl/iserctl/internal/attach/record"
)

func newRestartCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "restart DISK",
		Short: "Hand an attachment over to this binary",
		Long: `Restart has the attachment's process drain, flush and then run this binary in
place of its own, for example after an upgrade. A kernel device may be mounted
and in use: its I/O waits for a moment. Clients of an NBD socket wait too, and keep
their connections. Those of a vhost-user socket must connect again: QEMU does so
if its -chardev has reconnect-ms or reconnect, and libblkio never does.`,
		Example: `  sudo iserctl restart /dev/nbd0`,
	}
	return asking(cmd, attach.Entry.Restart, func(_ attach.Entry, s record.Status) error {
		_, err := fmt.Println(s.Device)
		return err
	})
}
