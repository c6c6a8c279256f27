package peer

import (
	"testing"

	"github.com/iserctl/iserctl/test/internal/harness"
)

// A Link is a network interface with a soft RDMA device, which a test may break.
type Link struct {
	Addr, Device string

	t       testing.TB
	removed bool
}

const linkName = "sparenet"

// AddLink makes a Link with the driver "rxe" or "siw". There is only one at a time.
func AddLink(t testing.TB, driver string) *Link {
	t.Helper()
	labValue(t, "LAB")
	l := &Link{Addr: "203.0.113.9", Device: "spare0", t: t}
	harness.Tool(t, "ip", "link", "add", linkName, "up", "type", "dummy")
	t.Cleanup(func() { harness.Tool(t, "ip", "link", "del", linkName) })
	harness.Tool(t, "ip", "address", "add", l.Addr+"/24", "dev", linkName)
	harness.Tool(t, "rdma", "link", "add", l.Device, "type", driver, "netdev", linkName)
	t.Cleanup(l.RemoveDevice)
	return l
}

// Down does what pulling the cable does.
func (l *Link) Down() {
	l.t.Helper()
	harness.Tool(l.t, "ip", "link", "set", linkName, "carrier", "off")
}

// RemoveDevice removes the RDMA device. The kernel waits until every process has let go of it.
func (l *Link) RemoveDevice() {
	l.t.Helper()
	if !l.removed {
		l.removed = true
		harness.Tool(l.t, "rdma", "link", "del", l.Device)
	}
}
