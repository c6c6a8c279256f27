//go:build guest

package guest

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/iserctl/iserctl/test/internal/harness"
	"github.com/iserctl/iserctl/test/internal/peer"
)

func mountOn(t *testing.T, source, fsType, options string) (dir string) {
	t.Helper()
	dir = t.TempDir()
	check(t, syscall.Mount(source, dir, fsType, 0, options))
	t.Cleanup(func() { _ = syscall.Unmount(dir, 0) })
	return dir
}

func TestGuestAMountedDeviceGrowsUnderLoad(t *testing.T) {
	const before, after = 16 << 20, 32 << 20
	r := harness.New(t)
	target := r.StartTarget(harness.DefaultFormat, before)
	a := r.LoginDevice(target.URL)
	harness.Tool(t, "mkfs.ext4", "-q", a.Device)
	dir := mountOn(t, a.Device, "ext4", "")

	stop, result := make(chan struct{}), make(chan error, 1)
	go func() { result <- writeUntil(stop, filepath.Join(dir, "load")) }()
	target.Grow(after)
	harness.Await(t, "the device to grow", func() bool {
		sectors := readFile(t, filepath.Join("/sys/block", filepath.Base(a.Device), "size"))
		return strings.TrimSpace(string(sectors)) == fmt.Sprint(after/512)
	})
	if out := r.Must("rescan", a.Device).Stdout; !strings.Contains(out, "32MiB") {
		t.Errorf("rescan printed %q", out)
	}
	harness.Tool(t, "resize2fs", a.Device)
	close(stop)
	check(t, <-result)

	check(t, os.WriteFile(filepath.Join(dir, "larger than the old disk"), make([]byte, before), 0o600))
	check(t, syscall.Unmount(dir, 0))
	harness.Tool(t, "fsck.ext4", "-n", "-f", a.Device)
}

// writeUntil keeps requests pending on a file's device.
func writeUntil(stop <-chan struct{}, path string) error {
	f, err := os.OpenFile(path, os.O_CREATE|os.O_WRONLY|os.O_SYNC, 0o600)
	if err != nil {
		return err
	}
	defer f.Close()
	for data := harness.Random(1, 256<<10); err == nil; _, err = f.WriteAt(data, 0) {
		select {
		case <-stop:
			return nil
		default:
		}
	}
	return err
}

// With PI, LIO's file store fails WRITE SAME, so the zeroes have to go as plain writes.
func TestGuestDiscardAndZeroesOnLIO(t *testing.T) {
	const size = 2 << 20
	for name, settings := range map[string][]string{
		"plain": {"emulate_tpu=1"},
		"PI":    {"emulate_tpu=1", "pi_prot_type=1", "pi_prot_format=1"},
	} {
		t.Run(name, func(t *testing.T) {
			r := harness.New(t)
			image := emptyImage(t, r, size)
			lio := peer.StartLIO(t, peer.FileStore(t, image, settings...))
			a := r.LoginDevice("iser://"+lio.AddPortal(peer.SIW(t))+"/"+lio.Name+"/0", "--provider", "iwarp")
			disk, data := a.Open(), harness.Random(1, size)
			disk.Write(0, data)

			harness.Tool(t, "blkdiscard", "--force", "--offset", "256K", "--length", "256K", a.Device)
			harness.Tool(t, "blkdiscard", "--force", "--zeroout", "--offset", "1M", "--length", "768K", a.Device)
			clear(data[256<<10 : 512<<10]) // LIO punches a hole
			clear(data[1<<20 : 1<<20+768<<10])
			disk.Expect(0, data)
			if !bytes.Equal(readFile(t, image), data) {
				t.Error("LIO's file differs from what was read")
			}
			// After a failure the kernel would have written the zeroes itself.
			var stats struct{ Errors int }
			if r.JSON(&stats, "stats", a.Device); stats.Errors != 0 {
				t.Errorf("%d requests failed", stats.Errors)
			}
		})
	}
}

func TestGuestAReservationOnLIOOutlivesItsSession(t *testing.T) {
	lio := peer.StartLIO(t, peer.FileStore(t, emptyImage(t, harness.New(t), 1<<20)))
	check(t, os.MkdirAll("/var/target/pr", 0o700)) // LIO fails each registration without it
	const portal = "127.0.0.1:3290"
	lio.Make("np/" + portal)
	harness.CheckReservationOutlivesItsSession(t, "iscsi://"+portal+"/"+lio.Name+"/0")
}

func TestGuestAFullThinLUNIsNamedInTheLog(t *testing.T) {
	dir := mountOn(t, "tmpfs", "tmpfs", "size=2m")
	r := harness.New(t)
	a := r.LoginSocket(r.Serve(filepath.Join(dir, "disk.img"), harness.DefaultFormat, "--size", "4MiB").URL)
	if err := a.Open().TryWrite(0, harness.Random(1, 4<<20)); !errors.Is(err, syscall.ENOSPC) {
		t.Errorf("the write gave %v, want ENOSPC", err)
	}
	a.AwaitLog("level=error", `msg="the`, "thin", "LUN", `full"`)
}
