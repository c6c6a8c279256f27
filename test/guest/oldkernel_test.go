//go:build guest

package guest

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/iserctl/iserctl/test/internal/harness"
)

// hideBackend shows a device in /sys/block as kernels before 5.14 do.
func hideBackend(t *testing.T, device string) {
	name := filepath.Base(device)
	check(t, syscall.Mount("tmpfs", "/sys/block", "tmpfs", 0, ""))
	t.Cleanup(func() { check(t, syscall.Unmount("/sys/block", syscall.MNT_DETACH)) })
	check(t, os.Mkdir(filepath.Join("/sys/block", name), 0o755))
	for _, file := range []string{"pid", "size", "queue", "inflight"} {
		check(t, os.Symlink(filepath.Join("/sys/class/block", name, file), filepath.Join("/sys/block", name, file)))
	}
}

func TestGuestKernelWithoutBackendIdentifierLeavesNoDeadDevice(t *testing.T) {
	const device, warning = "/dev/nbd11", "no takeover or restart of /dev/nbd11 is possible"
	hideBackend(t, device)
	r := harness.New(t)
	url := r.StartTarget(harness.DefaultFormat, 1<<20).URL
	kill := func(a *harness.Attachment) {
		a.Signal(syscall.SIGKILL)
		harness.Await(t, "the process to be dead", func() bool { return a.Status().State == "dead" })
	}

	if got := r.Must("login", url, "--device", device); !strings.Contains(got.Stderr, warning) {
		t.Errorf("login said %q", got.Stderr)
	}
	a := r.LoginDevice(url, "--device", device)
	a.AwaitLog("takeover", "restart")
	r.Doctor(0).Expect("attachments", "warning", warning)
	if got := r.Run("restart", device); got.Code == 0 || !strings.Contains(got.Stderr, warning) {
		t.Errorf("restart exited %d: %s", got.Code, got.Stderr)
	}
	a.Logout() // it checks that the device is gone

	a = r.LoginDevice(url, "--device", device)
	kill(a)
	a.TakeOver(url, "--device", device) // a new device, which needs the dead one's place
	kill(a)
	pid := filepath.Join("/sys/block", filepath.Base(device), "pid")
	check(t, errors.Join(os.Rename(pid, pid+".kept"), os.WriteFile(pid, []byte("1\n"), 0o644)))
	if got := r.Run("logout", device); got.Code == 0 || !strings.Contains(got.Stderr, "nbd-client -d "+device) {
		t.Errorf("with another pid, logout exited %d: %s", got.Code, got.Stderr)
	}
	check(t, os.Rename(pid+".kept", pid))
	a.Logout()
}
