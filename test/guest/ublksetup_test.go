//go:build guest

package guest

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/iserctl/iserctl/test/internal/harness"
)

// Nothing listens at this URL, so a refusal that names ublk has come before the login.
const unservedURL = "iser://127.0.0.1:1/iqn.2026-12.test:any/0"

func TestGuestUblkLoadsItsDriverOrSaysHow(t *testing.T) {
	r := newUblkRig(t)
	harness.Await(t, "the driver to be unused", func() bool { return exec.Command("modprobe", "-r", "ublk_drv").Run() == nil })
	r.Doctor(0).Expect("ublk", "ok", "loads it")
	r.Env = []string{"PATH=" + t.TempDir()}
	r.Refused(1, "sudo modprobe ublk_drv", "login", unservedURL, "--ublk")
	r.Env = nil
	r.Refused(4, "refused", "login", unservedURL, "--ublk")
	r.Doctor(0).Expect("ublk", "ok", "carries no tuples")
}

func TestGuestUblkNeedsRoot(t *testing.T) {
	cmd := exec.Command("setpriv", "--bounding-set=-sys_admin", os.Getenv("ISERCTL_TEST_BINARY"), "login", unservedURL, "--ublk")
	cmd.Env = append(os.Environ(), "ISERCTL_RUNTIME_DIR="+filepath.Join(t.TempDir(), "run"), "GORACE=atexit_sleep_ms=0")
	if got := harness.Start(t, cmd).Wait(); got.Code != 13 || !strings.Contains(got.Stderr, "ublk device needs CAP_SYS_ADMIN") {
		t.Errorf("got %+v", got)
	}
}

func TestGuestLinux7UblkSaysThatIOURingIsForbidden(t *testing.T) {
	r := newUblkRig(t)
	target := r.StartTarget(harness.DefaultFormat, 1<<20)
	a := r.LoginDevice(target.URL, "--ublk")
	const setting = "/proc/sys/kernel/io_uring_disabled"
	check(t, os.WriteFile(setting, []byte("2"), 0))
	t.Cleanup(func() { check(t, os.WriteFile(setting, []byte("0"), 0)) })
	r.Refused(13, "sysctl kernel.io_uring_disabled=1", "login", unservedURL, "--ublk")
	r.LoginDevice(r.StartTarget(harness.DefaultFormat, 1<<20).URL).Logout() // NBD has no need of it

	// A logout must not forget a device that it cannot remove.
	a.Kill()
	r.Refused(13, "io_uring", "logout", a.Device)
	harness.Tool(t, "sh", "-c", r.Doctor(13).Expect("ublk", "failed", "turned off"))
	a.Logout()
	r.Doctor(0).Expect("ublk", "ok", "carries an application's tuples")

	check(t, os.WriteFile(setting, []byte("2"), 0))
	r.Doctor(0).Expect("ublk", "skipped", "only --ublk needs it")
	r.Doctor(13, "--ublk").Expect("ublk", "failed", "turned off")
}

func TestGuestLinux7UblkDoctorWarnsOfExt4WithoutAJournal(t *testing.T) {
	r := newUblkRig(t)
	a := r.LoginDevice(r.StartTarget(harness.DefaultFormat, 1<<20).URL, "--ublk")
	harness.Tool(t, "mkfs.ext4", "-q", "-O", "^has_journal", a.Device)
	mountOn(t, a.Device, "ext4", "")
	harness.Tool(t, "sh", "-c", r.Doctor(0).Expect("attachments", "warning", "no journal"))
	r.Doctor(0).Expect("attachments", "ok", "1 attachment")
}

func TestGuestSystemdUblkDiskLivesFromBootToShutdown(t *testing.T) {
	s := newSystem(t)
	partition := s.persistWithFilesystem("--ublk")
	unit, first := s.unit(), s.only()
	if !strings.HasPrefix(first.Device, "/dev/ublkb") || len(first.Links) != 3 {
		t.Fatalf("got %+v", first)
	}
	s.shutDown()
	s.expectNothingAttached()

	// The boot has to load the driver, and udev has to find the filesystem.
	uuid := s.must("blkid", "--probe", "--offset=1048576", "--match-tag=UUID", "--output=value", s.target.File)
	check(t, os.WriteFile("/etc/fstab", []byte("UUID="+uuid+" "+mountPoint+" ext4 _netdev 0 0\n"), 0o644))
	s.must("systemctl", "daemon-reload")
	s.must("modprobe", "-r", "ublk_drv")
	s.boot()

	fs := keepBusy(t, partition, mountPoint, 1)
	pid := s.only().PID
	check(t, syscall.Kill(pid, syscall.SIGKILL))
	s.awaitState("the takeover", func(a attached) bool { return a.PID != pid && a.State == "running" })
	fs.AwaitProgress()
	s.must("systemctl", "restart", unit)
	fs.AwaitProgress()
	if now := s.only(); !slices.Equal(now.Links, first.Links) {
		t.Errorf("got %+v after %+v", now, first)
	}
	rounds, err := fs.Stop()
	check(t, err)

	s.shutDown()
	s.expectUnit(unit, "ActiveState=inactive", "Result=success")
	s.expectClean(partition)
	fs.judge(partition, rounds)
	s.must("iserctl", "logout", first.Links[0])
	s.expectNothingAttached()
	s.shutDown()
	if left := ublkDevices(); left != nil {
		t.Errorf("%v is left", left)
	}
}
