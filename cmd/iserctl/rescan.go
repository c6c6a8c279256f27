package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/iserctl/iserctl/internal/attach"
	"github.com/iserctl/iserctl/internal/attach/control"
	"github.com/iserctl/iserctl/internal/base/size"
)

func newRescanCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rescan DISK",
		Short: "Take on the new size of a LUN that has grown",
		Long: `Rescan asks the LUN for its size, and returns when the device has it. The device
may be mounted and in use. A target that announces the change needs no rescan,
but may announce it only with the next command. Clients of an NBD socket see the
new size when they connect again.`,
		Example: `  sudo iserctl rescan /dev/nbd0 && sudo resize2fs /dev/nbd0`,
	}
	return asking(cmd, attach.Entry.Rescan, func(_ attach.Entry, g control.Growth) (err error) {
		if g.Size == g.OldSize {
			_, err = fmt.Println("the size is", exactSize(g.Size))
		} else {
			_, err = fmt.Println("the size is now", exactSize(g.Size), "and was", exactSize(g.OldSize))
		}
		return err
	})
}

func exactSize(n int64) string { return fmt.Sprintf("%v (%d bytes)", size.Bytes(n), n) }
