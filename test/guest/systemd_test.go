//go:build guest

package guest

import (
	"encoding/json"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/iserctl/iserctl/test/internal/harness"
)

// These tests run under systemd and udev, with the package installed and its folders in use.
// test/lab/systemd has the targets that stand for a shutdown and a boot.

const mountPoint = "/run/data"

var installed sync.Once

func installPackage(t *testing.T) {
	t.Helper()
	debs, _ := filepath.Glob(filepath.Join(filepath.Dir(os.Getenv("ISERCTL_TEST_BINARY")), "*.deb"))
	// The guest would take minutes to read the host's database of packages.
	const database = "/run/dpkg"
	check(t, os.MkdirAll(database, 0o755))
	harness.Tool(t, "dpkg", append([]string{"--install", "--admindir", database, "--force-depends"}, debs...)...)
}

// A system is the guest as an operator has it, with a target elsewhere.
type system struct {
	*testing.T
	rig    *harness.Rig
	target *harness.Target
}

func newSystem(t *testing.T, targetArgs ...string) *system {
	t.Helper()
	installed.Do(func() { installPackage(t) })
	r := harness.New(t)
	s := &system{t, r, r.StartTarget(harness.DefaultFormat, busyDiskSize, targetArgs...)}
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(s.run("journalctl", "--lines=60", "--output=short-monotonic").Stdout)
			s.run("iserctl", "logout", "--all", "--force")
			check(t, os.RemoveAll("/etc/iserctl"))
			s.run("systemctl", "start", "lab-down.target")
		}
		check(t, os.WriteFile("/etc/fstab", nil, 0o644))
	})
	return s
}

func (s *system) run(name string, args ...string) harness.Result {
	s.Helper()
	return harness.Start(s.T, exec.Command(name, args...)).Wait()
}

func (s *system) must(name string, args ...string) string {
	s.Helper()
	return strings.TrimSpace(harness.Tool(s.T, name, args...))
}

type attached struct {
	Device, State, Identity string
	PID                     int
	Links                   []string
}

func (s *system) list() (list []attached) {
	s.Helper()
	check(s.T, json.Unmarshal([]byte(s.must("iserctl", "list", "--json")), &list))
	return list
}

// awaitState waits for the one attachment, at a pace that leaves the emulated CPU to it.
func (s *system) awaitState(what string, reached func(attached) bool) {
	s.Helper()
	harness.Await(s.T, what, func() bool {
		time.Sleep(500 * time.Millisecond)
		list := s.list()
		return len(list) == 1 && reached(list[0])
	})
}

// only returns the one attachment.
func (s *system) only() attached {
	s.Helper()
	list := s.list()
	if len(list) != 1 {
		s.Fatalf("attached: %+v", list)
	}
	return list[0]
}

func (s *system) unit() string {
	s.Helper()
	files, _ := filepath.Glob("/etc/iserctl/*.toml")
	if len(files) != 1 {
		s.Fatalf("saved: %q", files)
	}
	return "iserctl@" + strings.TrimSuffix(filepath.Base(files[0]), ".toml") + ".service"
}

func (s *system) expectUnit(unit string, want ...string) {
	s.Helper()
	have := strings.Split(s.must("systemctl", "show", unit), "\n")
	for _, property := range want {
		if !slices.Contains(have, property) {
			name, _, _ := strings.Cut(property, "=")
			s.Fatalf("%s has %s, want %s", unit, s.must("systemctl", "show", "--property", name, unit), property)
		}
	}
}

func (s *system) expectNothingAttached() {
	s.Helper()
	if list := s.list(); len(list) > 0 {
		s.Fatalf("still attached: %+v", list)
	}
	harness.Await(s.T, "the links to go", func() bool {
		links, _ := filepath.Glob("/dev/disk/by-[ip][da]*/*")
		return len(links) == 0
	})
}

// expectClean attaches the LUN again, and checks that its filesystem was unmounted.
func (s *system) expectClean(partition string) {
	s.Helper()
	s.must("iserctl", "restore")
	if header := s.must("dumpe2fs", "-h", partition); strings.Contains(header, "needs_recovery") {
		s.Fatalf("the filesystem was not unmounted:\n%s", header)
	}
}

// persistWithFilesystem saves an attachment with ext4 on a partition, and returns that partition's by-id link.
func (s *system) persistWithFilesystem(args ...string) string {
	s.Helper()
	device := s.must("iserctl", append([]string{"login", s.target.URL, "--persist"}, args...)...)
	s.must("sh", "-c", `echo , | sfdisk --lock --quiet "$0" && udevadm settle`, device)
	partition := s.only().Links[0] + "-part1"
	s.must("mkfs.ext4", "-q", "-E", "lazy_itable_init=0,lazy_journal_init=1", partition)
	check(s.T, os.WriteFile("/etc/fstab", []byte(partition+" "+mountPoint+" ext4 _netdev 0 0\n"), 0o644))
	s.must("systemctl", "daemon-reload")
	return partition
}

func (s *system) boot() {
	s.Helper()
	s.must("systemctl", "start", "lab-up.target", "iserctl.service")
	s.must("mountpoint", mountPoint)
}

func (s *system) shutDown() { s.Helper(); s.must("systemctl", "start", "lab-down.target") }

func TestGuestSystemdDiskLivesFromBootToShutdown(t *testing.T) {
	s := newSystem(t)
	partition := s.persistWithFilesystem()
	unit, first := s.unit(), s.only()
	s.expectUnit(unit, "MainPID="+strconv.Itoa(first.PID))
	s.shutDown()
	s.expectNothingAttached()

	// Another disk takes the number, so only the link can lead to ours.
	other := s.rig.StartTarget(harness.DefaultFormat, 1<<20)
	s.rig.Must("login", other.URL, "--device", first.Device)
	s.boot()
	s.rig.Must("logout", first.Device)
	if now := s.only(); now.Device == first.Device || !slices.Equal(now.Links, first.Links) {
		t.Fatalf("got %+v after %+v", now, first)
	}

	fs := keepBusy(t, partition, mountPoint, 1)
	pid := s.only().PID
	check(t, syscall.Kill(pid, syscall.SIGKILL))
	s.awaitState("the takeover", func(a attached) bool { return a.PID != pid && a.State == "running" })
	fs.AwaitProgress()

	pid = s.only().PID
	installPackage(t)
	fs.AwaitProgress()
	s.expectUnit(unit, "MainPID="+strconv.Itoa(pid), "NRestarts=1")

	s.must("systemctl", "restart", unit)
	fs.AwaitProgress()
	s.must("iserctl", "restart", s.only().Links[0])
	fs.AwaitProgress()
	if r := s.run("iserctl", "logout", s.target.URL); r.Code != 28 || s.unit() != unit {
		t.Fatalf("logout of a mounted disk: %+v", r)
	}
	rounds, err := fs.Stop()
	check(t, err)

	s.shutDown()
	s.expectUnit(unit, "ActiveState=inactive", "Result=success")
	s.expectNothingAttached()
	s.expectClean(partition)
	fs.judge(partition, rounds)

	// A stop by hand has no order to rely on, and this one finds the connection down.
	s.must("mount", mountPoint)
	s.target.Stop()
	s.awaitState("the recovery", func(a attached) bool { return a.State == "recovering" })
	s.must("systemctl", "stop", "--no-block", unit)
	s.awaitState("the signal", func(a attached) bool { return a.State == "stopping" })
	s.rig.Serve(s.target.File, s.target.Format, "--listen", s.target.Portal())
	s.must("systemctl", "stop", unit)
	s.expectClean(partition)

	s.must("iserctl", "logout", s.target.URL)
	s.expectUnit(unit, "ActiveState=inactive")
	s.expectNothingAttached()
	if r := s.run("iserctl", "list", "--saved"); r.Code != 21 {
		t.Errorf("the saved attachment is not forgotten: %+v", r)
	}
	s.shutDown()
}

func TestGuestSystemdDeadTargetHoldsUpNeitherShutdownNorBoot(t *testing.T) {
	s := newSystem(t)
	s.persistWithFilesystem("--recovery-timeout", "3s")
	unit := s.unit()
	s.boot()
	s.must("sync")
	s.target.Kill()
	s.shutDown()
	s.expectUnit(unit, "ActiveState=inactive", "Result=success")
	s.expectNothingAttached()

	// A second unit fails at a pace of its own, so that one of the two is always starting.
	silent, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	defer silent.Close()
	settings := "version = 1\nurl = 'iscsi://" + silent.Addr().String() + "/iqn.2026-01.com.example:silent/0'\nlogin_timeout = '17s'\n"
	check(t, os.WriteFile("/etc/iserctl/silent.toml", []byte(settings), 0o600))
	check(t, os.WriteFile("/etc/fstab", nil, 0o644))
	s.must("systemctl", "daemon-reload")
	s.must("systemctl", "start", "lab-up.target")
	s.expectUnit("iserctl.service", "ExecMainStatus=8")
	if log := s.must("journalctl", "--output=cat", "--unit=iserctl.service"); !strings.Contains(log, "refused") {
		t.Errorf("restore does not say why it failed:\n%s", log)
	}
	s.must("iserctl", "logout", "silent")
	s.rig.Serve(s.target.File, s.target.Format, "--listen", s.target.Portal())
	s.awaitState("the unit's next try", func(a attached) bool { return a.State == "running" })
	s.must("iserctl", "logout", "--all", "--force")
	s.expectUnit(unit, "ActiveState=inactive")
	s.expectNothingAttached()
}

func TestGuestSystemdOddTargetNameStaysText(t *testing.T) {
	s := newSystem(t, "--name", `iqn.2026-01.com.example:../a b"%k$x`)
	device := s.must("iserctl", "login", s.target.URL)
	first := s.only()
	want := "/dev/disk/by-path/ip-" + s.target.Portal() + `-iscsi-iqn.2026-01.com.example:..\x2fa\x20b\x22\x25k\x24x-lun-0`
	wwn := strings.TrimPrefix(first.Identity, "naa.")
	if !slices.Equal(first.Links, []string{"/dev/disk/by-id/wwn-0x" + wwn, "/dev/disk/by-id/scsi-3" + wwn, want}) {
		t.Fatalf("the links are %q", first.Links)
	}

	// Saving an attachment hands it to its unit, with the device in use.
	s.must("mkfs.ext4", "-q", "-E", "lazy_itable_init=0,lazy_journal_init=1", device)
	s.must("mount", "--mkdir", device, mountPoint)
	fs := keepBusy(t, device, mountPoint, 1)
	s.must("iserctl", "login", s.target.URL, "--persist")
	s.expectUnit(s.unit(), "MainPID="+strconv.Itoa(s.only().PID))
	fs.AwaitProgress()
	fs.finish(s.target.File)

	s.must("systemctl", "start", "iserctl-metrics")
	harness.Await(t, "the metrics", func() bool {
		return strings.Contains(s.run("busybox", "wget", "-qO-", "http://127.0.0.1:10326/metrics").Stdout, `iserctl_up{device="`+device)
	})
	s.must("systemctl", "stop", "iserctl-metrics")
	s.rig.Env = []string{"ISERCTL_RUNTIME_DIR=", "ISERCTL_CONFIG_DIR="}
	report := s.rig.Doctor(0)
	report.Expect("boot", "ok", "restores")
	report.Expect("stable-names", "ok", "")
	s.must("iserctl", "logout", want)
	s.expectNothingAttached()
}
