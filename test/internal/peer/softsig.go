package peer

import (
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/iserctl/iserctl/test/internal/harness"
)

// StartSoftsig loads test/lab/softsig, which stands in for an adapter's signature offload. The kernel's
// initiator then puts PI on the wire, and so does LIO where "attrib/t10_pi" is set. It comes before
// either is started. It cannot be undone, so only a TestGuestPI may call it.
func StartSoftsig(t testing.TB) {
	t.Helper()
	if !strings.HasPrefix(t.Name(), "TestGuestPI") {
		t.Fatal("softsig would stay loaded for the other tests; name this one TestGuestPI... for a guest of its own")
	}
	loadModules(t, "softsig")
	harness.Tool(t, "modprobe", "ib_iser", "pi_enable=1")
}

// SpoilWire flips a bit in that wire byte of the first transfer that the kernel protects during f.
func SpoilWire(t testing.TB, offset int, f func()) {
	t.Helper()
	const none = "-1"
	n := Node{t, "/sys/module/softsig/parameters"}
	n.Set("flip", strconv.Itoa(offset))
	defer n.Set("flip", none)
	f()
	left, err := os.ReadFile(n.path + "/flip")
	if n.check(err); strings.TrimSpace(string(left)) != none {
		t.Error("no transfer went through a signature region of the kernel")
	}
}
