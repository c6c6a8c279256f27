//go:build guest

package guest

import (
	"bytes"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/iserctl/iserctl/test/internal/harness"
	"github.com/iserctl/iserctl/test/internal/peer"
)

func TestGuestExt4OnLIO(t *testing.T) {
	r := harness.New(t)
	image := emptyImage(t, r, 32<<20)
	lio := peer.StartLIO(t, peer.FileStore(t, image))
	a := r.LoginDevice("iser://"+lio.AddPortal(peer.SIW(t))+"/"+lio.Name+"/0", "--provider", "iwarp")
	if a.Provider != "iwarp" {
		t.Errorf("the provider is %q, want iwarp", a.Provider)
	}

	harness.Tool(t, "mkfs.ext4", "-q", a.Device)
	dir := t.TempDir()
	check(t, syscall.Mount(a.Device, dir, "ext4", 0, ""))
	t.Cleanup(func() { _ = syscall.Unmount(dir, 0) })
	original, data := r.Path("original"), harness.Random(1, 8<<20+123)
	check(t, os.WriteFile(original, data, 0o600))
	harness.Tool(t, "cp", original, filepath.Join(dir, "copy"))

	if refusal := r.Run("logout", a.Device); refusal.Code != 28 {
		t.Fatalf("logout of a mounted device exited %d, want 28: %s", refusal.Code, refusal.Stderr)
	}
	check(t, syscall.Unmount(dir, 0))
	harness.Tool(t, "fsck.ext4", "-n", "-f", a.Device)
	a.Logout()

	// LIO's own file shows what arrived, with neither iserctl nor the device's cache in the way.
	if stored := harness.Tool(t, "debugfs", "-R", "cat /copy", image); stored != string(data) {
		t.Errorf("the copy in LIO's file (%d bytes) differs from the original (%d bytes)", len(stored), len(data))
	}
}

const interopSize = 4 << 20

// exchange fills a disk with requests of several sizes, and checks what it reads and what the target's file holds.
func exchange(t *testing.T, disk *harness.Disk, file string) {
	t.Helper()
	data := harness.Random(1, interopSize)
	off := 0
	for _, n := range []int{512, 4096, 8192, 8192 + 512, 64<<10 + 512} {
		disk.Write(int64(off), data[off:off+n])
		disk.Expect(int64(off), data[off:off+n])
		off += n
	}
	disk.Write(int64(off), data[off:])
	disk.Expect(0, data)
	if !bytes.Equal(readFile(t, file), data) {
		t.Error("the target's file differs from what was written")
	}
}
