package doctor

import (
	"context"
	"errors"
	"maps"
	"math"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/internal/attach/saved"
	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/frontend/ublk"
	"github.com/iserctl/iserctl/iscsi/scsi"
	"github.com/iserctl/iserctl/nbd"
	"github.com/iserctl/iserctl/pi"
)

// files maps paths to their content. One that begins with "->" is a link, and gone takes a file out.
type files map[string]string

const (
	gone = "\x00"
	mlx  = deviceFolder + "/mlx5_0"
)

// sound is a machine with nothing to mend.
var sound = files{
	"/proc/sys/kernel/osrelease":      "6.12.0\n",
	"/sys/module/nbd/refcnt":          "0",
	"/run/systemd/system/x":           "",
	"/run/udev/control":               "",
	"/usr/bin/iserctl":                "",
	"/lib/udev/rules.d/" + udevRules:  `ATTR{backend}=="iserctl-*", IMPORT{program}="/usr/bin/iserctl udev-properties $devnode"`,
	"/lib/systemd/system/" + bootUnit: "[Service]\nExecStart=/usr/bin/iserctl restore\n",
	"/lib/systemd/system/" + diskUnit: "[Service]\nExecStart=/usr/bin/iserctl restore --foreground %i\n",

	"/lib/systemd/system/remote-fs.target.wants/" + bootUnit: "->../" + bootUnit,

	mlx + "/ports/1/state":                    "4: ACTIVE\n",
	mlx + "/ports/1/phys_state":               "5: LinkUp\n",
	mlx + "/ports/1/link_layer":               "InfiniBand\n",
	mlx + "/device/net/ib0/dev_port":          "0\n",
	mlx + "/device/net/ib1/dev_port":          "1\n",
	"/sys/class/misc/rdma_cm/dev":             "",
	"/sys/class/infiniband_verbs/abi_version": "6",
	"/sys/class/infiniband_verbs/uverbs0/dev": "",
	"/dev/infiniband/uverbs0":                 "",
	"/dev/infiniband/rdma_cm":                 "",
}

// newExam returns root's exam of the sound machine with some changes. One attachment is saved.
func newExam(t *testing.T, changes files) *exam {
	t.Helper()
	root, all := t.TempDir(), maps.Clone(sound)
	for name, content := range changes {
		maps.DeleteFunc(all, func(have, _ string) bool { return strings.HasPrefix(have, name) })
		if content != gone {
			all[name] = content
		}
	}
	for name, content := range all {
		path := filepath.Join(root, name)
		err := os.MkdirAll(filepath.Dir(path), 0o700)
		if to, isLink := strings.CutPrefix(content, "->"); isLink {
			err = errors.Join(err, os.Symlink(to, path))
		} else {
			err = errors.Join(err, os.WriteFile(path, []byte(content), 0o600))
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	works := func() error { return nil }
	return &exam{Request: &Request{}, savedDir: saved.SystemDir, automatic: 1, machine: machine{
		root: root, program: "iserctl", capabilities: math.MaxUint32, hasRDMACore: true, loadRDMA: works, checkNBD: works,
	}}
}

// expect checks a finding's status, that its detail has some words, and its whole fix.
func expect(t *testing.T, f Finding, status Status, words, fix string) {
	t.Helper()
	if f.Status != status || !strings.Contains(f.Detail, words) || f.Fix != fix {
		t.Errorf("want %s, %q and the fix %q; got\n%v", status, words, fix, f)
	}
}

func TestEachFaultOfAMachineHasItsFix(t *testing.T) {
	needsDevice := func(e *exam) { e.needsNBD = true }
	needsUblk := func(e *exam) { e.needsUblk = true }
	ublkLoaded := files{"/sys/module/ublk_drv/refcnt": "0"}
	ublkSays := func(s ublk.Support, err error) func(*exam) {
		return func(e *exam) { e.checkUblk = func() (ublk.Support, error) { return s, err } }
	}
	needsRDMA := func(e *exam) { e.needsRDMA = true }
	user := func(e *exam) { e.uid, e.capabilities, e.memlock = 1000, 0, 8<<20 }
	noLibrary := func(e *exam) { e.loadRDMA = func() error { return errors.New("librdmacm.so.1: no such file") } }
	unloaded := func(modules string) files {
		return files{"/sys/module/nbd": gone, "/lib/modules/6.12.0/modules.dep": modules}
	}
	mustNotAsk := func(e *exam) { e.checkNBD = func() error { panic("this loads the driver") } }
	type with = []func(*exam)
	for _, tc := range []struct {
		check  string
		files  files
		with   with
		status Status
		words  string
		fix    string
	}{
		{"nbd", nil, nil, OK, "loaded", ""},
		{"nbd", unloaded("kernel/drivers/block/nbd.ko.xz:"), with{mustNotAsk, needsDevice}, Warning, "not loaded yet", "modprobe nbd"},
		{"nbd", unloaded("kernel/drivers/block/rnbd.ko:"), with{mustNotAsk, user}, Warning, "no such module; --nbd-socket", "sudo modprobe nbd"},
		{"nbd", files{"/sys/module/nbd": gone}, with{mustNotAsk, needsDevice}, Failed, "no /lib/modules/6.12.0", "modprobe nbd"},
		{"nbd", nil, with{func(e *exam) { e.checkNBD = func() error { return nbd.ErrPermission } }}, OK, "loaded", ""},
		{"nbd", nil, with{func(e *exam) { e.checkNBD = func() error { return nbd.ErrNoModule } }}, Warning, "out of reach", "nsenter --target=1 --net iserctl doctor"},

		{"ublk", nil, nil, Skipped, "only --ublk needs it", ""},
		{"ublk", nil, with{needsUblk}, Failed, "not in /lib/modules/6.12.0", "modprobe ublk_drv"},
		{"ublk", unloaded("kernel/drivers/block/ublk_drv.ko.xz:"), with{needsUblk}, OK, "loads it", ""},
		{"ublk", files{"/proc/sys/kernel/io_uring_disabled": "2\n"}, with{needsUblk}, Failed, "turned off", "sysctl kernel.io_uring_disabled=1"},
		{"ublk", ublkLoaded, with{needsUblk, ublkSays(ublk.Support{}, ublk.ErrForbidden)}, Failed, "forbidden", "grep Seccomp /proc/self/status"},
		{"ublk", ublkLoaded, with{needsUblk, ublkSays(ublk.Support{}, ublk.ErrPermission)}, Skipped, "only root", ""},
		{"ublk", ublkLoaded, with{ublkSays(ublk.Support{Growth: true}, nil)}, OK, "needs Linux 7.0", ""},
		{"nbd", files{"/sys/module/nbd": gone}, with{mustNotAsk, needsUblk}, Warning, "there is no /lib/modules", "modprobe nbd"},

		{"permissions", nil, with{user, needsUblk}, Failed, "/dev/ublkbN", "sudo iserctl doctor"},
		{"permissions", nil, nil, OK, "may attach", ""},
		{"permissions", nil, with{user}, Warning, "--nbd-socket", "sudo iserctl doctor"},
		{"permissions", nil, with{user, needsDevice}, Failed, "CAP_SYS_ADMIN", "sudo iserctl doctor"},
		{"permissions", nil, with{func(e *exam) { e.capabilities &^= 1 << unix.CAP_SYS_RESOURCE }}, Warning, "without CAP_SYS_RESOURCE", "setpriv --dump"},

		{"boot", nil, nil, OK, "restores 1 attachment", ""},
		{"boot", files{"/lib/systemd": gone}, with{func(e *exam) { e.automatic = 0 }}, Skipped, "nothing is saved", ""},
		{"boot", files{"/lib/systemd": gone, "/run/systemd": gone}, nil, Skipped, "not running", ""},
		{"boot", nil, with{func(e *exam) { e.savedDir = "/elsewhere" }}, Skipped, "only what is in /etc/iserctl", ""},
		{"boot", files{"/lib/systemd/system/" + diskUnit: gone}, nil, Warning, diskUnit + " is not installed", "make install"},
		{"boot", files{"/lib/systemd/system/" + diskUnit: gone, "/usr/local/lib/systemd/system/" + diskUnit: ""}, nil, OK, "restores", ""},
		{"boot", files{"/usr/bin/iserctl": gone}, nil, Warning, "runs /usr/bin/iserctl, which is missing", "make install"},
		{"boot", files{"/etc/systemd/system/" + bootUnit: "->/dev/null"}, nil, Warning, "masked", "rm /etc/systemd/system/iserctl.service"},
		{"boot", files{"/lib/systemd/system/remote-fs": gone}, nil, Warning, "no target wants", "systemctl add-wants remote-fs.target iserctl.service"},

		{"stable-names", nil, nil, OK, "installed", ""},
		{"stable-names", files{"/lib/udev": gone, "/run/udev": gone}, with{needsDevice}, Skipped, "not running", ""},
		{"stable-names", files{"/lib/udev": gone}, nil, Skipped, "not installed", ""},
		{"stable-names", files{"/lib/udev": gone}, with{needsDevice}, Warning, "not installed", "make install"},
		{"stable-names", files{"/usr/bin/iserctl": gone}, with{needsDevice}, Warning, "which is missing", "make install"},

		{"rdma-devices", nil, nil, OK, "mlx5_0", ""},
		{"rdma-devices", files{mlx: gone}, nil, Skipped, "no RDMA device", ""},
		{"rdma-devices", files{mlx: gone}, with{needsRDMA}, Failed, "no RDMA device", "modprobe rdma_rxe && rdma link add rxe_INTERFACE type rxe netdev INTERFACE"},
		{"rdma-devices", files{"/sys/class/misc": gone}, nil, Warning, "connection manager", "modprobe rdma_ucm"},
		{"rdma-devices", files{"/dev/infiniband/uverbs0": gone}, with{needsRDMA}, Failed, "uverbs0 is missing",
			"udevadm trigger --action=add --subsystem-match=infiniband_verbs --subsystem-match=misc"},

		{"rdma-libraries", files{mlx: gone}, with{noLibrary}, Skipped, "librdmacm.so.1", ""},
		{"rdma-libraries", nil, with{noLibrary}, Warning, "librdmacm.so.1", "apt-get install librdmacm1 ibverbs-providers"},
		{"rdma-libraries", files{"/usr/bin/dnf": ""}, with{noLibrary, needsRDMA}, Failed, "librdmacm.so.1", "dnf install librdmacm libibverbs"},
		{"rdma-libraries", nil, with{noLibrary, func(e *exam) { e.hasRDMACore = false }}, Warning, "built without", "CGO_ENABLED=1 make build"},

		{"rdma-ports", nil, nil, OK, "mlx5_0/1 (ib0) is active, on InfiniBand", ""},
		{"rdma-ports", files{mlx + "/ports/1/state": "2: INIT"}, nil, Warning, "no subnet manager", "systemctl start opensm"},
		{"rdma-ports", files{mlx + "/ports/1/state": "1: DOWN", mlx + "/ports/1/phys_state": "2: Polling"}, nil, Warning, "is down", "ip link set dev ib0 up"},

		{"locked-memory", nil, nil, OK, "no limit", ""},
		{"locked-memory", files{mlx: gone}, with{user}, Skipped, "only an RDMA device", ""},
		{"locked-memory", nil, with{user}, Warning, "the limit is 8MiB", "sudo prlimit --memlock=unlimited --pid $$"},
		{"locked-memory", nil, with{user, func(e *exam) { e.memlock = ampleMemlock }}, OK, "64MiB", ""},
	} {
		t.Run(tc.check+" "+tc.words, func(t *testing.T) {
			e := newExam(t, tc.files)
			for _, change := range tc.with {
				change(e)
			}
			const firstOfTheSystem = 4 // those before it read the user's own folders
			var findings []Finding
			_ = e.runAll(context.Background(), machineChecks[firstOfTheSystem:], func(f Finding) {
				if f.Check == tc.check {
					findings = append(findings, f)
				}
			})
			if len(findings) != 1 {
				t.Fatalf("got %v", findings)
			}
			expect(t, findings[0], tc.status, tc.words, tc.fix)
		})
	}
}

func TestTheRouteSaysWhyItsProviderWasChosen(t *testing.T) {
	const iwarp, core = connect.ProviderIWARP, connect.ProviderRDMACore
	for _, tc := range []struct {
		provider, flag, link string
		files                files
		status               Status
		words, fix           string
	}{
		{core, "", "ib0", nil, OK, "rdma-core provider on mlx5_0/1", ""},
		{core, "", "bond0.7", files{mlx + "/ports/1/gid_attrs/ndevs/3": "bond0.7\n"}, OK, "rdma-core provider on mlx5_0/1", ""},
		{core, "", "eth0", nil, Warning, "no device", "modprobe rdma_rxe && rdma link add rxe_eth0 type rxe netdev eth0"},
		{core, "", "ib0", files{mlx + "/ports/1/state": "2: INIT"}, Warning, "no subnet manager", "systemctl start opensm"},
		{iwarp, "", "eth0", nil, OK, "which has no RDMA device", ""},
		{iwarp, "--provider=iwarp", "ib0", nil, OK, "with the iwarp provider", ""},
		{iwarp, "", "ib0", nil, Warning, "mlx5_0/1 cannot be opened", "apt-get install librdmacm1 ibverbs-providers"},
		{iwarp, "", "ib0", files{"/sys/class/misc": gone}, Warning, "mlx5_0/1 cannot be opened", "modprobe rdma_ucm"},
	} {
		e := newExam(t, tc.files)
		e.rdmaDevices(t.Context())
		e.provider, e.Flags = tc.provider, []string{tc.flag}
		e.way = route{netip.MustParseAddr("192.0.2.7"), netip.MustParseAddr("192.0.2.1"), net.Interface{Name: tc.link, Flags: net.FlagRunning}}
		expect(t, e.judgeRoute(), tc.status, tc.words, tc.fix)
	}
}

func TestABrokenInitiatorNameStopsTheLoginBeforeItConnects(t *testing.T) {
	e := newExam(t, nil)
	e.name.err, e.viaSudo = errors.New("the name is not UTF-8 text"), true
	expect(t, e.initiatorName(t.Context())[0], Failed, "not UTF-8", "sudoedit "+initiatorFile)
	expect(t, e.connect(t.Context())[0], Skipped, "initiator-name failed", "")
}

func TestNoPIIsPutDownToTheBitThatIsMissing(t *testing.T) {
	for want, got := range map[string]string{
		"PROT_EN is 0":              whyNoPI(scsi.InquiryData{Protect: true}, pi.None, connect.ProviderIWARP),
		"(PROTECT is 0 in INQUIRY)": whyNoPI(scsi.InquiryData{}, pi.None, connect.ProviderIWARP),
		"is formatted with it, but": whyNoPI(scsi.InquiryData{}, pi.Type1, connect.ProviderIWARP),
	} {
		if !strings.Contains(got, want) {
			t.Errorf("%q lacks %q", got, want)
		}
	}
}
