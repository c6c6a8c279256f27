package peer

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/iserctl/iserctl/test/internal/harness"
)

// StartKernel loads the kernel's iSER initiator and starts iscsid, of which only one runs at a time.
func StartKernel(t testing.TB) {
	t.Helper()
	loadModules(t, "ib_iser", "sd_mod")
	installOpenISCSI(t)
	startISCSID(t)
}

// KernelLogin logs the initiator of StartKernel in to a target and returns the /dev/sdX of LUN 0.
// It can have one session at a time.
func KernelLogin(t testing.TB, portal, target string) string {
	t.Helper()
	node := func(args ...string) {
		t.Helper()
		harness.Tool(t, "iscsiadm", append([]string{"-m", "node", "-T", target, "-p", portal, "-I", "iser"}, args...)...)
	}
	node("-o", "new")
	t.Cleanup(func() { node("-o", "delete") })
	node("--login")
	t.Cleanup(func() { node("--logout") })
	return awaitDisk(t, "/sys/class/iscsi_session/*/device/target*/*:0")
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
