//go:build guest

package nbd

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/block"
)

func options(t *testing.T) DeviceOptions {
	return DeviceOptions{BackendID: t.Name(), DeadConnTimeout: 2 * patience}
}

func attach(t *testing.T, g block.Geometry, opts DeviceOptions) (*rig, *Device) {
	t.Helper()
	r := newRig(t, g)
	dev, err := r.Attach(opts)
	must(t, err)
	t.Cleanup(func() { must(t, dev.Detach()) })
	return r, dev
}

// openDirect bypasses the page cache, so that each call is a request.
func openDirect(t *testing.T, dev *Device) *os.File {
	t.Helper()
	f, err := os.OpenFile(dev.Path(), os.O_RDWR|unix.O_DIRECT, 0)
	must(t, err)
	t.Cleanup(func() { f.Close() })
	return f
}

// readAt and writeAt move data to the heap, where it is aligned for O_DIRECT.
func readAt(f *os.File, data []byte, off int64) <-chan error {
	return background(func() error {
		_, err := f.ReadAt(data, off)
		return err
	})
}

func writeAt(f *os.File, data []byte, off int64) <-chan error {
	return background(func() error {
		_, err := f.WriteAt(data, off)
		return err
	})
}

func expectSysfs(t *testing.T, dev *Device, want map[string]string) {
	t.Helper()
	for name, value := range want {
		got, err := os.ReadFile(filepath.Join("/sys/block", filepath.Base(dev.Path()), name))
		if err != nil || strings.TrimSpace(string(got)) != value {
			t.Errorf("%s = %q, %v; want %q", name, got, err, value)
		}
	}
}

func TestGuestDeviceHasTheDisksShape(t *testing.T) {
	must(t, CheckKernel())
	_, dev := attach(t, block.Geometry{Size: 8 << 20, BlockSize: 4096}, options(t))
	expectSysfs(t, dev, map[string]string{
		"size": "16384", "ro": "0", "backend": t.Name(), "queue/logical_block_size": "4096", "queue/fua": "1",
		"queue/write_cache": "write back", "queue/discard_max_hw_bytes": "0", "queue/io_timeout": "1000",
	})
}

func TestGuestBlockSizeThatTheKernelCannotUseIsNamed(t *testing.T) {
	_, err := newRig(t, block.Geometry{Size: 520 << 10, BlockSize: 520}).Attach(options(t))
	if err == nil || !strings.Contains(err.Error(), "520-byte") {
		t.Errorf("Attach() = %v", err)
	}
}

func TestGuestFioVerifiesThroughTheDevice(t *testing.T) {
	r, dev := attach(t, sized(32<<20), options(t))
	verifyWithFio(t, r, "--ioengine=libaio", "--direct=1", "--filename="+dev.Path())
}

func TestGuestKernelUsesEveryCommand(t *testing.T) {
	r, dev := attach(t, sized(8<<20), options(t))
	f, err := os.OpenFile(dev.Path(), os.O_RDWR|unix.O_DIRECT|unix.O_DSYNC, 0)
	must(t, err)
	defer f.Close()
	must(t, within(t, writeAt(f, noise(1, 4096), 4096)))
	must(t, f.Sync())
	run(t, "blkdiscard", "-o", "1M", "-l", "1M", dev.Path())
	run(t, "blkdiscard", "-z", "-o", "2M", "-l", "2M", dev.Path())
	r.expectSeen(
		block.Request{Op: block.OpWrite, FUA: true, Off: 4096, Size: 4096}, block.Request{Op: block.OpFlush},
		block.Request{Op: block.OpTrim, Off: 1 << 20, Size: 1 << 20}, block.Request{Op: block.OpWriteZeroes, NoHole: true, Off: 2 << 20, Size: 2 << 20},
	)
}

func TestGuestDiskErrorIsEIO(t *testing.T) {
	r, dev := attach(t, plain, options(t))
	f := openDirect(t, dev)
	r.disk.set(func() { r.disk.failure = errors.New("bad guard") })
	wantErr(t, within(t, readAt(f, make([]byte, 4096), 0)), syscall.EIO)
	r.disk.set(func() { r.disk.failure = nil })
	must(t, churn(f, 0, 1<<20, 20))
}

func TestGuestReadOnlyDoesNotOutliveItsUser(t *testing.T) {
	g, opts := plain, options(t)
	g.ReadOnly = true
	_, dev := attach(t, g, opts)
	expectSysfs(t, dev, map[string]string{"ro": "1"})
	run(t, "blockdev", "--setro", dev.Path()) // as some other servers do
	must(t, dev.Detach())

	opts.Path = dev.Path()
	_, dev = attach(t, plain, opts)
	must(t, churn(openDirect(t, dev), 0, 1<<20, 20))
}

// The driver goes on sending WRITE_ZEROES if an earlier user of the device took it.
func TestGuestZeroingWorksOnADiskWithoutWriteZeroes(t *testing.T) {
	g, opts := sized(8<<20), options(t)
	_, dev := attach(t, g, opts)
	must(t, dev.Detach())

	g.WriteZeroes, opts.Path = false, dev.Path()
	r, dev := attach(t, g, opts)
	want := noise(1, 8<<20)
	r.disk.set(func() { copy(r.disk.data, want) })
	run(t, "blkdiscard", "-f", "-z", "-o", "512", "-l", "5000K", dev.Path())
	clear(want[512:][:5000<<10])
	if !bytes.Equal(r.disk.bytes(0, len(want)), want) {
		t.Error("the range is not zero, or more than the range is")
	}
	r.disk.set(func() { r.disk.failure = block.ErrNoSpace })
	if exec.Command("blkdiscard", "-f", "-z", dev.Path()).Run() == nil {
		t.Error("zeroing succeeded although the writes failed")
	}
}

func TestGuestNamedDeviceIsCreatedAndThenBusy(t *testing.T) {
	opts := options(t)
	opts.Path = "/dev/nbd77"
	_, dev := attach(t, plain, opts)
	if dev.Path() != opts.Path {
		t.Errorf("Path() = %s", dev.Path())
	}
	_, err := newRig(t, plain).Attach(opts)
	wantErr(t, err, ErrBusy)
	must(t, churn(openDirect(t, dev), 0, 1<<20, 20))
}

func TestGuestMissingCapabilityIsNamed(t *testing.T) {
	for _, capability := range []int{unix.CAP_SYS_ADMIN, unix.CAP_NET_ADMIN} {
		r := newRig(t, plain)
		errs := make(chan error, 3)
		go func() {
			runtime.LockOSThread() // and never unlocked, so the weakened thread ends
			var caps [2]unix.CapUserData
			hdr := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
			err := unix.Capget(&hdr, &caps[0])
			caps[0].Effective &^= 1 << capability
			errs <- errors.Join(err, unix.Capset(&hdr, &caps[0]))
			errs <- CheckKernel()
			_, err = r.Attach(options(t))
			errs <- err
		}()
		must(t, within(t, errs))
		wantErr(t, within(t, errs), ErrPermission)
		wantErr(t, within(t, errs), ErrPermission)
	}
}

func TestGuestClaimSeesAMountAndSyncs(t *testing.T) {
	r, dev := attach(t, sized(16<<20), options(t))
	dir := t.TempDir()
	run(t, "mkfs.ext4", "-q", dev.Path())
	run(t, "mount", dev.Path(), dir)
	_, err := Claim(dev.Path())
	run(t, "umount", dir)
	wantErr(t, err, ErrBusy)

	claim, err := Claim(dev.Path())
	must(t, err)
	defer claim.Close()
	if exec.Command("mount", dev.Path(), dir).Run() == nil {
		run(t, "umount", dir)
		t.Error("a claimed device could be mounted")
	}
	f, err := os.OpenFile(dev.Path(), os.O_WRONLY, 0)
	must(t, err)
	defer f.Close()
	must(t, within(t, writeAt(f, noise(1, 4096), 0)))
	must(t, claim.Sync())
	seen := r.disk.requests()
	if !bytes.Equal(r.disk.bytes(0, 4096), noise(1, 4096)) || seen[len(seen)-1].Op != block.OpFlush {
		t.Error("Sync did not write the dirty page and flush")
	}
}

func TestGuestResizeUnderLoad(t *testing.T) {
	r, dev := attach(t, plain, options(t))
	f := openDirect(t, dev)
	load := background(func() error { return churn(f, 0, 1<<20, 200) })
	if dev.Resize(2<<20) == nil {
		t.Error("the device grew past the disk")
	}
	r.disk.grow(2 << 20)
	must(t, dev.Resize(2<<20))
	must(t, churn(f, 1<<20, 1<<20, 20))
	must(t, within(t, load))
}

func TestGuestDisconnectClosesDone(t *testing.T) {
	_, dev := attach(t, plain, options(t))
	openDirect(t, dev) // keeps the identifier in sysfs
	if path, err := FindDevice(t.Name()); path != dev.Path() {
		t.Fatalf("FindDevice() = %q, %v", path, err)
	}
	must(t, Disconnect(dev.Path()))
	within(t, dev.Done())
	_, err := FindDevice(t.Name())
	wantErr(t, err, ErrNoDevice)
	must(t, Disconnect(dev.Path()))
}

func TestGuestDetachSparesTheDevicesNextUser(t *testing.T) {
	opts := options(t)
	_, old := attach(t, plain, opts)
	must(t, Disconnect(old.Path()))
	within(t, old.Done())
	opts.Path = old.Path()
	_, dev := attach(t, plain, opts)
	must(t, old.Detach())
	must(t, churn(openDirect(t, dev), 0, 1<<20, 20))
}
