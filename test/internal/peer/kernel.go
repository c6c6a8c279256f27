package peer

import (
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/iserctl/iserctl/test/internal/harness"
)

// StartKernel loads the kernel's initiator for iSER and TCP and starts iscsid, of which only one runs at a time.
func StartKernel(t testing.TB) {
	t.Helper()
	loadModules(t, "ib_iser", "iscsi_tcp", "sd_mod")
	installOpenISCSI(t)
	startISCSID(t)
}

// A KernelNode is one of open-iscsi's node records.
type KernelNode struct {
	t    testing.TB
	args []string
}

// NewKernelNode has iscsiadm write a record, for the interface "default" (TCP) or "iser".
// Each setting is key=value. It follows StartKernel.
func NewKernelNode(t testing.TB, iface, portal, target string, settings ...string) KernelNode {
	t.Helper()
	n := KernelNode{t, []string{"-m", "node", "-T", target, "-p", portal, "-I", iface}}
	n.Admin("-o", "new")
	t.Cleanup(func() { n.Admin("-o", "delete") })
	update := []string{"-o", "update"}
	for _, setting := range settings {
		key, value, _ := strings.Cut(setting, "=")
		update = append(update, "-n", key, "-v", value)
	}
	if settings != nil {
		n.Admin(update...)
	}
	return n
}

// Admin runs iscsiadm on the record, and returns what it prints.
func (n KernelNode) Admin(args ...string) string {
	n.t.Helper()
	return harness.Tool(n.t, "iscsiadm", slices.Concat(n.args, args)...)
}

// Login logs the kernel in until t ends, and returns the /dev/sdX of LUN 0.
// The kernel can have one session at a time.
func (n KernelNode) Login(t testing.TB) string {
	t.Helper()
	return n.LoginLUN(t, 0)
}

// LoginLUN is Login for another LUN's disk.
func (n KernelNode) LoginLUN(t testing.TB, lun int) string {
	t.Helper()
	n.t = t
	n.Admin("--login")
	t.Cleanup(func() { n.Admin("--logout") })
	return awaitDisk(t, "/sys/class/iscsi_session/*/device/target*/*:"+strconv.Itoa(lun))
}

// KernelLogin is Login on a new record for iSER.
func KernelLogin(t testing.TB, portal, target string) string {
	t.Helper()
	return NewKernelNode(t, "iser", portal, target).Login(t)
}

func startISCSID(t testing.TB) {
	t.Helper()
	iscsid := harness.Start(t, exec.Command("iscsid", "--foreground"))
	iscsid.Await("iscsid to listen", func() bool {
		sockets, _ := os.ReadFile("/proc/net/unix")
		return strings.Contains(string(sockets), "@ISCSIADM_ABSTRACT_NAMESPACE")
	})
}

// installOpenISCSI copies the unpacked package into the guest's scratch overlay.
func installOpenISCSI(t testing.TB) {
	t.Helper()
	harness.Tool(t, "sh", "-ec", `
		tar -C "$LAB_FILES/open-iscsi" --exclude=./usr/share -c . | tar -C / -x --keep-directory-symlink
		echo "InitiatorName=$1" >/etc/iscsi/initiatorname.iscsi
		sed -i /^iscsid.startup/d /etc/iscsi/iscsid.conf`, "sh", Initiator)
}
