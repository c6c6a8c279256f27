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

// Refresh has udev look at a device and its partitions again, and waits until
// their links are made or removed. It does nothing where udev is not running.
func Refresh(ctx context.Context, device string) error {
	if _, err := os.Stat("/run/udev/control"); err != nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, settleTimeout)
	defer cancel()
	sys := "/sys/block/" + filepath.Base(device)
	args := []string{"trigger", "--action=change", "--settle", "--subsystem-match=block", "--parent-match=" + sys}
	if _, err := os.Stat(sys); err != nil { // the kernel has told udev that it is gone
		args = []string{"settle"}
	}
	if out, err := exec.CommandContext(ctx, "udevadm", args...).CombinedOutput(); err != nil {
		return fmt.Errorf("udevadm %s: %w: %s", args[0], err, bytes.TrimSpace(out))
	}
	return nil
}
