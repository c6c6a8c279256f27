//go:build cgo

package rdmacore

import (
	"strings"
	"testing"

	"github.com/iserctl/iserctl/internal/testkit/verbstest"
	"github.com/iserctl/iserctl/iscsi/lun"
	"github.com/iserctl/iserctl/verbs"
)

func TestSendIsPlainWhereTheLibraryCannotInvalidate(t *testing.T) {
	s := useStandIn(t)
	l := verbstest.Listen(t, Provider{}, on("bnxt_re-44"))
	side := smallSide()
	initiator, target := verbstest.Join(t, verbstest.Resolve(t, Provider{}, via("mlx5", l.Addr().String())), l, side, smallSide())
	for range 2 {
		r, w := initiator.Register(0, verbstest.Sink(side.Config.Memory[:8]))
		target.Do(verbstest.Send([]byte("a")), verbs.WR{Op: verbs.OpSend, Local: [][]byte{[]byte("b")}, RemoteKey: w.Key})
		for _, want := range []string{"a", "b"} {
			if got := initiator.NextMessage(); string(got.Data) != want || got.Invalidated != 0 {
				t.Fatalf("got %+v, want a plain %q", got, want)
			}
		}
		initiator.Invalidate(r)
	}
	if got := s.counts()["=refused opcode"]; got != 1 {
		t.Errorf("the library was asked %d times", got)
	}
}

func TestLimitOf256ReadsIsNamed(t *testing.T) {
	useStandIn(t)
	l := verbstest.Listen(t, Provider{}, anywhere)
	end := verbstest.Open(t, verbstest.Resolve(t, Provider{}, via("reads-256", l.Addr().String())), smallSide())
	wantError(t, end.Start(smallSide().Params)(), verbs.ErrNoDevice, "reads-256 reports 256 RDMA Reads", "librdmacm")

	l = verbstest.Listen(t, Provider{}, on("reads-256"))
	connected := verbstest.Open(t, verbstest.Resolve(t, Provider{}, via("standin0", l.Addr().String())), smallSide()).Start(smallSide().Params)
	end = verbstest.Open(t, verbstest.Accept(t, l), smallSide())
	wantError(t, end.Start(smallSide().Params)(), verbs.ErrNoDevice, "reads-256 reports 256 RDMA Reads")
	wantError(t, connected(), verbs.ErrRejected)
}

func TestInitiatorDoesWithoutReadsOfItsOwn(t *testing.T) {
	s := useStandIn(t)
	s.inject("qedr issues 256 reads")
	tgt := startTarget(t, Provider{}, anywhere)
	must(t, newClient(mustOpenDisk(t, Provider{Bind: strings.TrimSuffix(on("qedr"), ":0")}, tgt, lun.PIOff)).roundTrip(0, 64<<10, 1))
}

// irdma does not say what the peer has asked for.
func TestTargetOnIrdmaServesAPeerWithFewerReads(t *testing.T) {
	useStandIn(t)
	tgt := startTarget(t, Provider{}, on("e810-iwarp-44"))
	must(t, newClient(mustOpenDisk(t, Provider{Bind: strings.TrimSuffix(on("cxgb4"), ":0")}, tgt, lun.PIOff)).roundTrip(0, 64<<10, 1))
}

func TestLongestSendQueueWithSignaturesFitsTheAdapter(t *testing.T) {
	useStandIn(t)
	e, side := verbstest.Resolve(t, offloading, on("mlx5")), smallSide()
	side.Config.SendQueue = e.Caps().MaxSendQueue
	verbstest.Open(t, e, side)
}

func TestClosedPortAndRejectionAreToldApartOnEachDriver(t *testing.T) {
	useStandIn(t)
	for _, profile := range []string{"cxgb4", "e810-iwarp-44", "e810-roce-44", "erdma-44", "siw"} {
		l := verbstest.Listen(t, Provider{}, on(profile))
		dial := func() func() error {
			return verbstest.Open(t, verbstest.Resolve(t, Provider{}, l.Addr().String()), smallSide()).Start(smallSide().Params)
		}
		connected := dial()
		verbstest.Accept(t, l).Reject()
		wantError(t, connected(), verbs.ErrRejected)
		l.Close()
		wantError(t, dial()(), verbs.ErrUnreachable, "refused")
	}
}
