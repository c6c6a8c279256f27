package peer

import (
	"os/exec"
	"strconv"
	"testing"

	"github.com/iserctl/iserctl/test/internal/harness"
)

// TGT is a tgtd with one iSER target, number 1, on port 3260 of every RDMA device.
// That port cannot be changed, so only one runs at a time.
type TGT struct {
	t    testing.TB
	Name string
}

// StartTGT starts tgtd with these files as LUNs 1, 2 and so on; it keeps LUN 0 for itself.
// It lets in only the name Initiator.
func StartTGT(t testing.TB, files ...string) *TGT {
	t.Helper()
	labValue(t, "LAB")
	g := &TGT{t, "iqn.2026-12.test:tgt"}
	// siw needs port 3260, so the TCP portal moves. The pool would take 1 GiB unless told.
	tgtd := harness.Start(t, exec.Command("tgtd", "-f", "--iscsi", "portal=127.0.0.1:3270", "--iser", "pool_sz_mb=128"))
	tgtd.Await("tgtd to answer", func() bool { return exec.Command("tgtadm", "--op", "show", "--mode", "system").Run() == nil })
	g.Admin("new", "target", "--targetname", g.Name)
	for i, file := range files {
		g.Admin("new", "logicalunit", "--lun", strconv.Itoa(i+1), "--backing-store", file)
	}
	// Over iSER, tgt answers "target not found" unless both the address and the name are bound.
	g.Admin("bind", "target", "--initiator-address", "ALL")
	g.Admin("bind", "target", "--initiator-name", Initiator)
	return g
}

// Admin runs a tgtadm operation on the target.
func (g *TGT) Admin(op, mode string, args ...string) {
	g.t.Helper()
	harness.Tool(g.t, "tgtadm", append([]string{"--lld", "iser", "--tid", "1", "--op", op, "--mode", mode}, args...)...)
}
