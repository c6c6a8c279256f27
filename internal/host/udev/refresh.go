package udev

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"
)

// settleTimeout bounds the wait for udev, which has others' work to do too.
const settleTimeout = 20 * time.Second

// Announce is Refresh for a disk that is new, with the event that a new SCSI disk
// has. LVM and mdadm start their volumes on no other. The kernel does not send it
// for an NBD device, which is there beforehand, and sends it too early for ublk.
//
// It is not for a takeover, where it would start what an operator has stopped.
func Announce(ctx context.Context, device string) error { return trigger(ctx, "add", device) }

// Refresh has udev look at a device and its partitions again, and waits until
// their links are made or removed. It does nothing where udev is not running.
func Refresh(ctx context.Context, device string) error { return trigger(ctx, "change", device) }

func trigger(ctx context.Context, action, device string) error {
	if _, err := os.Stat("/run/udev/control"); err != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, settleTimeout)
	defer cancel()
	sys := "/sys/block/" + filepath.Base(device)
	args := []string{"trigger", "--action=" + action, "--settle", "--subsystem-match=block", "--parent-match=" + sys}
	if _, err := os.Stat(sys); err != nil { // the kernel has told udev that it is gone
		args = []string{"settle"}
	}
	if out, err := exec.CommandContext(ctx, "udevadm", args...).CombinedOutput(); err != nil {
		return fmt.Errorf("udevadm %s: %w: %s", args[0], err, bytes.TrimSpace(out))
	}
	return nil
}
