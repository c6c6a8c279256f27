package peer

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/iserctl/iserctl/test/internal/harness"
)

// serial keeps the names of one test's objects apart from another's.
var serial atomic.Int32

// FileStore returns a LIO backstore on an existing file. Each setting, such as "block_size=4096",
// names a file in its folder attrib. With "pi_prot_type=1", LIO keeps tuples in FILE.protection.
func FileStore(t testing.TB, file string, settings ...string) Node {
	t.Helper()
	info, err := os.Stat(file)
	if err != nil {
		t.Fatal(err)
	}
	return newStore(lioRoot(t, "target_core_file"), "fileio", fmt.Sprintf("fd_dev_name=%s,fd_dev_size=%d,fd_buffered_io=1", file, info.Size()), settings)
}

// BlockStore is FileStore for a block device.
func BlockStore(t testing.TB, device string, settings ...string) Node {
	t.Helper()
	return newStore(lioRoot(t, "target_core_iblock"), "iblock", "udev_path="+device, settings)
}

func newStore(root Node, kind, control string, settings []string) Node {
	root.t.Helper()
	n := serial.Add(1)
	store := root.Make(fmt.Sprintf("core/%s_%d", kind, n)).Make("store")
	store.Set("control", control)
	store.Set("enable", "1")
	store.Set("wwn/vpd_unit_serial", fmt.Sprintf("%032x", n))
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		store.Set("attrib/"+name, value)
	}
	return store
}

// LIO is one iSCSI target of the kernel. Its Node is the portal group, where CHAP and the login keys are set.
type LIO struct {
	Node
	Name string
}

// StartLIO starts a target that lets anyone in, with these stores as LUNs 0, 1 and so on, and no portal yet.
func StartLIO(t testing.TB, stores ...Node) *LIO {
	t.Helper()
	name := fmt.Sprintf("iqn.2026-12.test:lio%d", serial.Add(1))
	l := addPortalGroup(lioRoot(t, "ib_isert").Make("iscsi/"+name), 1)
	for lun, store := range stores {
		l.AddLUN(lun, store)
	}
	l.Set("enable", "1")
	return l
}

// addPortalGroup returns a portal group that lets anyone in, and is not enabled yet.
func addPortalGroup(target Node, tag int) *LIO {
	target.t.Helper()
	l := &LIO{target.Make("tpgt_" + strconv.Itoa(tag)), filepath.Base(target.path)}
	l.Set("attrib/authentication", "0")
	l.Set("attrib/generate_node_acls", "1")
	l.Set("attrib/cache_dynamic_acls", "1")
	l.Set("attrib/demo_mode_write_protect", "0")
	return l
}

// AddLUN exports a store under that number.
func (l *LIO) AddLUN(lun int, store Node) {
	l.t.Helper()
	l.Make("lun/lun_" + strconv.Itoa(lun)).link(store)
}

// AddPortal listens for iSER on a new port of an RDMA device's address, and returns it as host:port.
// On rxe the portal speaks plain iSCSI too. For plain iSCSI alone, Make "np/HOST:PORT".
func (l *LIO) AddPortal(host string) string {
	l.t.Helper()
	portal := net.JoinHostPort(host, strconv.Itoa(3300+int(serial.Add(1))))
	if host == SIW(l.t) {
		// A portal always opens a TCP listener, and siw needs that same port. The listener
		// opens in the namespace of whoever makes the folder, so it is made from an empty one.
		harness.Tool(l.t, "unshare", "--net", "mkdir", filepath.Join(l.path, "np", portal))
	}
	l.Make("np/"+portal).Set("iser", "1")
	return portal
}

// Loopback attaches a store to the guest's own SCSI layer, tuples included, and returns its /dev/sdX.
func Loopback(t testing.TB, store Node) string {
	t.Helper()
	wwn := func() string { return fmt.Sprintf("naa.5001405%09x", serial.Add(1)) }
	group := lioRoot(t, "tcm_loop", "sd_mod").Make("loopback/" + wwn()).Make("tpgt_1")
	group.Set("nexus", wwn())
	group.Make("lun/lun_0").link(store)
	address, err := os.ReadFile(filepath.Join(group.path, "address"))
	group.check(err)
	return awaitDisk(t, "/sys/bus/scsi/devices/"+strings.TrimSpace(string(address))+":0")
}

// DebugDisk returns the /dev/sdX of Linux's simulated SCSI disk, with these parameters of scsi_debug.
func DebugDisk(t testing.TB, parameters ...string) string {
	t.Helper()
	loadModules(t, "sd_mod")
	harness.Tool(t, "modprobe", append([]string{"scsi_debug"}, parameters...)...)
	t.Cleanup(func() { harness.Tool(t, "modprobe", "-r", "scsi_debug") })
	return awaitDisk(t, "/sys/bus/pseudo/drivers/scsi_debug/adapter0/host*/target*/*:0")
}

// awaitDisk waits until the SCSI device that the pattern matches can be opened as a disk.
func awaitDisk(t testing.TB, pattern string) (device string) {
	t.Helper()
	harness.Await(t, "a disk at "+pattern, func() bool {
		found, _ := filepath.Glob(pattern + "/block/*")
		if len(found) != 1 {
			return false
		}
		device = "/dev/" + filepath.Base(found[0])
		f, err := os.Open(device)
		return err == nil && f.Close() == nil
	})
	return device
}
