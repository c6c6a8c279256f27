//go:build guest

package guest

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/test/internal/harness"
)

// The ublk driver of Linux 7 starts, recovers and stops a device in other ways than that
// of 6.12, so most rules have a test on each.

func onLinux7() bool { return os.Getenv("LAB_NEWER") != "" }

// ublkDevices returns the character devices, which a disk's absence does not show.
func ublkDevices() []string {
	names, _ := filepath.Glob("/sys/class/ublk-char/*")
	return names
}

// newUblkRig is harness.New for a test that must leave no ublk device.
func newUblkRig(t *testing.T) *harness.Rig {
	t.Helper()
	before := len(ublkDevices())
	t.Cleanup(func() {
		if left := ublkDevices(); len(left) > before {
			t.Errorf("%v is left", left)
		}
	})
	return harness.New(t)
}

func sysfsOf(t *testing.T, device, name string) string {
	t.Helper()
	return strings.TrimSpace(string(readFile(t, filepath.Join("/sys/block", filepath.Base(device), name))))
}

func expectErrno(t *testing.T, what string, got error, want syscall.Errno) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Errorf("%s gave %v, want %v", what, got, want)
	}
}

func TestGuestUblkServesMixedSizes(t *testing.T)       { ublkServesMixedSizes(t, "iserctl") }
func TestGuestLinux7UblkServesMixedSizes(t *testing.T) { ublkServesMixedSizes(t, "application") }

func ublkServesMixedSizes(t *testing.T, piFrom string) {
	const size = 32 << 20
	r := newUblkRig(t)
	target := r.StartTarget(harness.DefaultFormat, size)
	a := r.LoginDevice(target.URL, "--ublk", "--pi", "require", "--queues", "2")
	var list []struct {
		Frontend string
		PIFrom   string `json:"pi_from"`
	}
	if r.JSON(&list, "list"); list[0].Frontend != "ublk" || list[0].PIFrom != piFrom {
		t.Errorf("the list has %+v", list)
	}
	if log := string(readFile(t, a.LogFile)); strings.Contains(log, "needs Linux 7.0") != (piFrom == "iserctl") {
		t.Errorf("PI starts in %s, and the log is:\n%s", piFrom, log)
	}
	if timer := sysfsOf(t, a.Device, "queue/io_timeout"); (timer == "500") != (piFrom == "iserctl") {
		t.Errorf("the timer of a request is %s ms", timer)
	}
	a.VerifyWithFio(512, size)

	disk, data := a.Open(), harness.Random(1, 1<<20)
	disk.Write(0, data)
	harness.Tool(t, "blkdiscard", "--force", "--offset", "256K", "--length", "256K", a.Device)
	harness.Tool(t, "blkdiscard", "--force", "--zeroout", "--offset", "768K", "--length", "4K", a.Device)
	clear(data[256<<10 : 512<<10]) // the target punches a hole
	clear(data[768<<10 : 772<<10])
	disk.Expect(0, data)
}

func TestGuestUblkErrorsKeepTheirKind(t *testing.T) {
	r := newUblkRig(t)
	target := r.Serve(filepath.Join(mountOn(t, "tmpfs", "tmpfs", "size=2m"), "disk.img"), harness.DefaultFormat, "--size", "4MiB")
	a := r.LoginDevice(target.URL, "--ublk", "--recovery-timeout", "200ms")
	disk, data := a.Open(), harness.Random(1, 4<<20)
	expectErrno(t, "a write to a full LUN", disk.TryWrite(0, data), syscall.ENOSPC)

	disk.Write(0, data[:4096])
	target.Store(1, target.Damages()[0].Apply(target, 1))
	disk.ExpectError(syscall.EILSEQ, 0, 4096)

	other := harness.New(t)
	holder := other.LoginSocket(target.URL, "--initiator-name", "iqn.2026-12.test:holder")
	other.Must("reservation", "register", holder.Device, "--key", "1")
	other.Must("reservation", "reserve", holder.Device, "--key", "1")
	expectErrno(t, "a write to a reserved LUN", disk.TryWrite(0, data[:512]), syscall.EBADE)
	holder.Logout()

	target.Kill()
	disk.ExpectError(syscall.ENOLINK, 0, 512)
	a.Logout("--force")
}

func TestGuestLinux7UblkGrowsWhileMounted(t *testing.T) {
	const before, after = 16 << 20, 32 << 20
	r := newUblkRig(t)
	target := r.StartTarget(harness.DefaultFormat, before)
	a := r.LoginDevice(target.URL, "--ublk")
	fs := startBusyExt4(t, a.Device)
	target.Grow(after)
	harness.Await(t, "the device to grow", func() bool { return sysfsOf(t, a.Device, "size") == fmt.Sprint(after/512) })
	disk, data := a.Open(), harness.Random(1, 4096)
	disk.Write(after-4096, data)

	// It also grows while it has no process.
	a.Kill()
	target.Grow(2 * after)
	a.TakeOver(target.URL, "--ublk")
	harness.Await(t, "the device to grow again", func() bool { return sysfsOf(t, a.Device, "size") == fmt.Sprint(2*after/512) })
	disk.Expect(after-4096, data)
	fs.finish(target.File)
}

func TestGuestUblkSaysThatThisKernelCannotGrowIt(t *testing.T) {
	r := newUblkRig(t)
	target := r.StartTarget(harness.DefaultFormat, 1<<20)
	a := r.LoginDevice(target.URL, "--ublk")
	target.Grow(2 << 20)
	harness.Await(t, "rescan to explain", func() bool {
		got := r.Run("rescan", a.Device)
		return got.Code == 1 && strings.Contains(got.Stderr, "Linux 6.16 can); log out and in again")
	})
	before := a.ListedSize()
	r.Must("restart", a.Device)
	if after, rescan := a.ListedSize(), r.Run("rescan", a.Device); before != 1<<20 || after != before || rescan.Code != 1 {
		t.Errorf("the list has the size %d, and after a restart %d; rescan then says %+v", before, after, rescan)
	}
}

func TestGuestUblkEndsWithoutLoss(t *testing.T)       { ublkEndsWithoutLoss(t) }
func TestGuestLinux7UblkEndsWithoutLoss(t *testing.T) { ublkEndsWithoutLoss(t) }

// A logout refuses a mounted partition, with or without the process, and SIGTERM flushes.
func ublkEndsWithoutLoss(t *testing.T) {
	r := newUblkRig(t)
	target := r.StartTarget(harness.Format{BlockSize: 512}, 8<<20)
	harness.Tool(t, "sh", "-c", `echo , | sfdisk --quiet "$0"`, target.File)
	a := r.LoginDevice(target.URL, "--ublk")
	partition, err := os.OpenFile(a.Device+"p1", os.O_WRONLY|os.O_EXCL, 0) // as a mount holds it
	check(t, err)
	defer partition.Close()
	r.Refused(28, "in use", "logout", a.Device)
	a.Kill()
	r.Refused(28, "is dead", "logout", a.Device)
	a.TakeOver(target.URL, "--ublk")

	data := harness.Random(1, 64<<10)
	_, err = partition.Write(data)
	check(t, err)
	a.End(syscall.SIGTERM)
	if !bytes.Contains(readFile(t, target.File), data) {
		t.Error("the cached write has not reached the LUN")
	}
}

func TestGuestLogoutOfADeadProcessKeepsCachedWrites(t *testing.T) {
	keepsCachedWrites(t)
	keepsCachedWrites(t, "--ublk")
}

func TestGuestLinux7LogoutOfADeadProcessKeepsCachedWrites(t *testing.T) {
	keepsCachedWrites(t, "--ublk")
}

func keepsCachedWrites(t *testing.T, flags ...string) {
	r := newUblkRig(t)
	target := r.StartTarget(harness.DefaultFormat, 1<<20)
	a := r.LoginDevice(target.URL, flags...)
	// A file of the test's own could get its last close in a child, as that starts.
	dd := exec.Command("dd", "of="+a.Device, "bs=4096")
	input, err := dd.StdinPipe()
	check(t, err)
	writer, data := harness.Start(t, dd), harness.Random(1, 4096)
	_, err = input.Write(data)
	check(t, err)
	harness.Await(t, "the write", func() bool {
		f, err := os.Open(a.Device)
		check(t, err)
		defer f.Close()
		var pages unix.Cachestat_t
		check(t, unix.Cachestat(uint(f.Fd()), &unix.CachestatRange{}, &pages, 0))
		return pages.Dirty > 0
	})
	a.Kill()
	r.Refused(28, "wait in the kernel's cache; repeat the login", "logout", a.Device)
	check(t, input.Close())
	harness.Await(t, "the last close to wait for its write", func() bool {
		return bytes.Contains(readFile(t, fmt.Sprintf("/proc/%d/stack", writer.PID())), []byte("bdev_release"))
	})
	r.Refused(28, "repeat the login", "logout", a.Device)
	a.TakeOver(target.URL, flags...)
	writer.Succeed()
	if a.Logout(); !bytes.HasPrefix(readFile(t, target.File), data) {
		t.Error("the cached write has not reached the LUN")
	}
}

// Each rig has a runtime folder of its own, so to one the other's device is a stranger's.
func TestGuestUblkTouchesOnlyItsOwnDevice(t *testing.T) {
	ours, theirs := newUblkRig(t), harness.New(t)
	target, second := ours.StartTarget(harness.DefaultFormat, 1<<20), ours.StartTarget(harness.DefaultFormat, 1<<20)
	stranger := theirs.LoginDevice(target.URL, "--ublk", "--read-only")
	stranger.Kill()

	a, b := ours.LoginDevice(target.URL, "--ublk"), ours.LoginDevice(second.URL, "--ublk")
	if a.Device == stranger.Device || b.Device == stranger.Device || a.Device == b.Device {
		t.Fatalf("the devices are %s, %s and %s", stranger.Device, a.Device, b.Device)
	}
	data := harness.Random(1, 4096)
	disk := a.Open()
	disk.Write(0, data)
	disk.Close()
	a.Kill()
	a.Logout()
	b.Open().Expect(0, make([]byte, 4096))

	stranger.TakeOver(target.URL, "--ublk", "--read-only")
	disk = stranger.Open()
	disk.Expect(0, data)
	expectErrno(t, "a write to a read-only device", disk.TryWrite(0, data), syscall.EPERM)
}
