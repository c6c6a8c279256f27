package peer

import (
	"os"
	"strings"
	"testing"

	"github.com/iserctl/iserctl/test/internal/harness"
)

// KernelDiscover has open-iscsi ask a portal for its targets, through the interface "default" for TCP
// or "iser", and logs the kernel in to what it finds. It returns what iscsiadm listed, and the /dev/sdX
// of LUN 0. Each setting is a line of iscsid.conf. It starts iscsid, so a test calls it once.
func KernelDiscover(t testing.TB, iface, portal string, settings ...string) (found, device string) {
	t.Helper()
	loadModules(t, "ib_iser", "iscsi_tcp", "sd_mod")
	installOpenISCSI(t)
	if err := os.WriteFile("/etc/iscsi/iscsid.conf", []byte(strings.Join(settings, "\n")+"\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	startISCSID(t)
	found = logIn(t, "-m", "discovery", "-t", "sendtargets", "-p", portal, "-I", iface)
	t.Cleanup(func() {
		harness.Tool(t, "iscsiadm", "-m", "discoverydb", "-t", "sendtargets", "-p", portal, "-o", "delete")
	})
	logIn(t, "-m", "node", "-p", portal, "--login")
	t.Cleanup(func() { harness.Tool(t, "iscsiadm", "-m", "node", "-p", portal, "--logout") })
	return found, awaitDisk(t, "/sys/class/iscsi_session/*/device/target*/*:0")
}
