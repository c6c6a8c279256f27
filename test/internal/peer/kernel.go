package peer

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/prometheus/procfs"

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
	logIn(t, slices.Concat(n.args, []string{"--login"})...)
	t.Cleanup(func() { n.Admin("--logout") })
	return awaitDisk(t, "/sys/class/iscsi_session/*/device/target*/*:"+strconv.Itoa(lun))
}

// KernelLogin is Login on a new record for iSER.
func KernelLogin(t testing.TB, portal, target string) string {
	t.Helper()
	return NewKernelNode(t, "iser", portal, target).Login(t)
}

const firstCPU = "1" // as a mask

// logIn runs an iscsiadm that logs in, with the kernel receiving on iscsid's CPU.
//
// Linux hands a Login Response to iscsid before it frees the login's task. If the host holds
// up that CPU in between, iscsid's next request from another CPU is refused with "Login/Text
// in progress", and over iSER the session never recovers.
func logIn(t testing.TB, args ...string) string {
	t.Helper()
	// The first has TCP, and with it siw. rxe runs on an unbound workqueue.
	for _, mask := range []string{"/sys/class/net/lo/queues/rx-0/rps_cpus", "/sys/devices/virtual/workqueue/cpumask"} {
		n := Node{t, filepath.Dir(mask)}
		before, err := os.ReadFile(mask)
		n.check(err)
		n.Set(filepath.Base(mask), firstCPU)
		defer n.Set(filepath.Base(mask), string(before))
	}
	return harness.Tool(t, "taskset", slices.Concat([]string{firstCPU, "iscsiadm"}, args)...)
}

func startISCSID(t testing.TB) {
	t.Helper()
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		t.Fatal(err)
	}
	iscsid := harness.Start(t, exec.Command("taskset", firstCPU, "iscsid", "--foreground"))
	iscsid.Await("iscsid to listen", func() bool {
		sockets, err := proc.NetUNIX()
		return err == nil && slices.ContainsFunc(sockets.Rows, func(s *procfs.NetUNIXLine) bool {
			return strings.HasPrefix(s.Path, "@ISCSIADM_ABSTRACT_NAMESPACE")
		})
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
