//go:build guest

package guest

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/iserctl/iserctl/internal/host/udev"
	"github.com/iserctl/iserctl/test/internal/harness"
	"github.com/iserctl/iserctl/test/internal/peer"
)

func (s *system) property(device, name string) string {
	s.Helper()
	return s.must("udevadm", "info", "--query=property", "--property", name, "--value", device)
}

func (s *system) killAndTakeOver(url string) {
	s.Helper()
	check(s.T, syscall.Kill(s.only().PID, syscall.SIGKILL))
	s.awaitState("the death", func(a attached) bool { return a.State == "dead" })
	s.must("iserctl", "login", url)
}

// describe returns what udev and lsblk say of a disk and its first partition, but for what differs with the driver.
func (s *system) describe(disk string) []string {
	s.Helper()
	s.must("udevadm", "settle")
	var facts []string
	partitions, _ := filepath.Glob("/sys/block/" + filepath.Base(disk) + "/*1/partition")
	if len(partitions) != 1 {
		s.Fatalf("%s has the partitions %q", disk, partitions)
	}
	for kind, device := range map[string]string{"disk": disk, "partition": filepath.Dir(partitions[0])} {
		for line := range strings.Lines(s.must("udevadm", "info", device)) {
			isLink := strings.HasPrefix(line, "S: disk/by-id/") || strings.HasPrefix(line, "S: disk/by-path/")
			ofThePath := strings.Contains(line, "ID_TARGET_PORT=") || strings.Contains(line, "ID_PART_ENTRY_DISK=")
			if isLink || strings.HasPrefix(line, "E: ID_") && !ofThePath {
				facts = append(facts, kind+" "+strings.TrimSpace(line))
			}
		}
	}
	slices.Sort(facts)
	return append(facts, s.must("lsblk", "--pairs", "--output=SERIAL,WWN,MODEL", disk))
}

func TestGuestSystemdDiskLooksLikeTheKernelInitiators(t *testing.T) {
	s := newSystem(t)
	image := emptyImage(t, s.rig, 4<<20)
	s.must("sh", "-c", `echo , | sfdisk --quiet "$0"`, image)
	store := peer.FileStore(t, image)
	store.Set("wwn/product_id", `a  b/"$(c)%k`)
	lio := peer.StartLIO(t, store)
	portal := lio.AddPortal(peer.RXE(t))
	s.must("systemctl", "mask", "--runtime", "iscsid.service") // the test has its own, but udev asks for this one
	peer.StartKernel(t)

	var want []string
	t.Run("kernel", func(t *testing.T) { want = s.describe(peer.KernelLogin(t, portal, lio.Name)) })
	if !slices.Contains(want, "partition E: ID_MODEL=a_b____c__k") {
		t.Fatalf("the kernel's disk has:\n%s", strings.Join(want, "\n"))
	}
	for _, args := range [][]string{nil, {"--ublk"}} {
		disk := s.must("iserctl", append([]string{"login", "iser://" + portal + "/" + lio.Name + "/0"}, args...)...)
		if got := s.describe(disk); !slices.Equal(got, want) {
			t.Errorf("%s has:\n%s\nwant:\n%s", disk, strings.Join(got, "\n"), strings.Join(want, "\n"))
		}
		s.must("udevadm", "trigger", "--settle", "--action=add", disk)
		if wants := s.property(disk, "SYSTEMD_WANTS"); wants != "" {
			t.Errorf("%s starts %s", disk, wants)
		}
		s.must("iserctl", "logout", disk)
	}
	s.expectNothingAttached()
}

// The guest has no adapter. So a soft device borrows the place of a virtual PCI device, whose path udev can tell.
func TestGuestSystemdAdapterGivesASecondPath(t *testing.T) {
	s := newSystem(t)
	target := s.rig.StartTarget(harness.DefaultFormat, 1<<20, "--provider", "rdma-core", "--no-auth", "--listen", peer.RXE(t)+":0")
	const adapter = "/sys/bus/pci/devices/0000:00:01.1"
	_, place, _ := strings.Cut(s.must("udevadm", "test-builtin", "path_id", adapter), "ID_PATH=")
	place, _, _ = strings.Cut(place, "\n")
	if got := udev.AdapterPath("/sys", "rxe0"); got != "" || !strings.HasPrefix(place, "pci-") {
		t.Fatalf("the soft device is at %q, and the PCI device at %q", got, place)
	}
	disk := s.must("unshare", "--mount", "sh", "-ec", `
		cd /sys/class/infiniband
		real=$(realpath rxe0)
		mount -t tmpfs none $PWD
		mkdir $PWD/rxe0
		ln -s $real/* $1 $PWD/rxe0
		mv $PWD/rxe0/${1##*/} $PWD/rxe0/device
		iserctl login $0`, target.URL, adapter)
	path := "ip-" + target.Portal() + "-iscsi-" + target.Name() + "-lun-0"
	expect := func() {
		t.Helper()
		links := s.only().Links
		if want := []string{"/dev/disk/by-path/" + path, "/dev/disk/by-path/" + place + "-" + path}; len(links) != 4 || !slices.Equal(links[2:], want) {
			t.Fatalf("the links are %q, want also %q", links, want)
		}
		if got := s.property(disk, "ID_PATH"); got != place+"-"+path {
			t.Fatalf("ID_PATH is %s", got)
		}
	}
	expect()
	s.killAndTakeOver(target.URL) // which sees no adapter
	s.must("udevadm", "trigger", "--settle", disk)
	expect()
	s.must("iserctl", "logout", disk)
	s.expectNothingAttached()
}

// An "add" starts logical volumes and md arrays, and a "remove" makes md drop a disk.
func TestGuestSystemdDiskIsAddedOnceForEachLogin(t *testing.T) {
	s := newSystem(t)
	const rules = "/run/udev/rules.d/90-test.rules"
	events := s.rig.Path("events")
	check(t, os.MkdirAll(filepath.Dir(rules), 0o755))
	rule := `KERNEL=="nbd*", ACTION!="change", ENV{ID_SERIAL}=="?*", RUN+="/bin/sh -c 'echo $env{ACTION} >>` + events + `'"` + "\n"
	check(t, os.WriteFile(rules, []byte(rule), 0o644))
	defer os.Remove(rules)
	s.must("udevadm", "control", "--reload")
	expect := func(want string) {
		t.Helper()
		s.must("udevadm", "settle")
		if got, _ := os.ReadFile(events); string(got) != want {
			t.Fatalf("a local rule saw %q, want %q", got, want)
		}
	}

	disk := s.must("iserctl", "login", s.target.URL)
	expect("add\n")
	s.killAndTakeOver(s.target.URL)
	s.must("iserctl", "restart", disk)
	s.target.Grow(2 * busyDiskSize)
	harness.Await(t, "the growth", func() bool {
		s.must("iserctl", "rescan", disk)
		return s.must("blockdev", "--getsize64", disk) == fmt.Sprint(2*busyDiskSize)
	})
	s.must("iserctl", "logout", disk)
	expect("add\n")

	s.must("iserctl", "login", s.target.URL, "--device", disk)
	expect("add\nadd\n")
	s.must("iserctl", "logout", disk)
	s.expectNothingAttached()
}
