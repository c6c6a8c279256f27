//go:build cgo

package rdmacore

import (
	"bytes"
	"errors"
	"testing"

	"github.com/iserctl/iserctl/internal/testkit/verbstest"
	"github.com/iserctl/iserctl/pi"
	"github.com/iserctl/iserctl/verbs"
)

var offloading = Provider{PIOffload: true}

func TestOffloadRefusesADeviceThatFailsItsSelfTest(t *testing.T) {
	for fault, says := range map[string]string{
		"other vendor":       "not an mlx5 adapter",
		"no offload":         "no T10-DIF offload",
		"no 4096":            "no T10-DIF offload",
		"wrong guard":        "made wrong tuples",
		"blind":              "missed a wrong guard",
		"blind to ref tags":  "missed a wrong ref_tag",
		"no escape":          "did not pass good blocks",
		"serves dead keys":   "lives on after its local invalidation",
		"spoils plain mkeys": "without a signature",
		"sticky error":       "did not pass good blocks",

		"mlx5dv_open_device":  "mlx5dv_open_device",
		"mlx5dv_query_device": "mlx5dv_query_device",
		"mlx5dv_create_qp":    "mlx5dv_create_qp",
		"mlx5dv_create_mkey":  "mlx5dv_create_mkey",
		"ibv_wr_complete":     "ibv_post_send",
		"_mlx5dv_mkey_check":  "mlx5dv_mkey_check",
	} {
		t.Run(fault, func(t *testing.T) {
			useStandIn(t).inject(fault)
			_, err := offloading.Resolve(t.Context(), anywhere)
			wantError(t, err, verbs.ErrNoDevice, "standin0", says, "turn offload off")
		})
	}
}

func TestOffloadIsAbsentWhateverElseWouldFail(t *testing.T) {
	useStandIn(t).inject("rdma_listen")
	_, err := offloading.Resolve(t.Context(), on("qedr"))
	wantError(t, err, errors.ErrUnsupported, "not an mlx5 adapter")
}

func TestListenerRefusesADeviceThatFailsItsSelfTest(t *testing.T) {
	useStandIn(t).inject("blind")
	l := verbstest.Listen(t, offloading, anywhere)
	connected := verbstest.Open(t, verbstest.Resolve(t, Provider{}, l.Addr().String()), smallSide()).Start(verbs.Params{})
	_, err := l.Accept()
	wantError(t, err, verbs.ErrNoDevice, "missed a wrong guard")
	wantError(t, connected(), verbs.ErrRejected)
}

func TestOffloadHasKeysOfItsOwn(t *testing.T) {
	useStandIn(t)
	_, err := Provider{PIOffload: true, Registration: Standing}.Resolve(t.Context(), anywhere)
	wantError(t, err, nil, "leave that at auto")
}

// For each kind of damage the adapter must agree with the software, and it must
// be the adapter that judged.
func TestOffloadGivesTheVerdictOfSoftware(t *testing.T) {
	s := useStandIn(t)
	p := newPair(t, offloading, anywhere)
	data, all := verbstest.Pattern(testBlocks*blockSize), pi.FieldGuard|pi.FieldAppTag|pi.FieldRefTag
	before, transfers := s.counts()["=signature"], 0
	for _, params := range []pi.Params{
		{Type: pi.Type1, BlockSize: blockSize, RefTag: 7, Check: pi.FieldGuard | pi.FieldRefTag},
		{Type: pi.Type2, BlockSize: blockSize, RefTag: 7, AppTag: 0x1234, AppMask: 0xFF00, Check: all},
		{Type: pi.Type3, BlockSize: blockSize, RefTag: 7, AppTag: 0x1234, AppMask: 0x00FF, Check: all},
	} {
		for at := range pi.TupleLen + 1 {
			m, wire := protected(p.arena, data, params)
			copy(wire[blockSize:], bytes.Repeat([]byte{0xFF}, pi.TupleLen))
			wire[2*blockStride+blockSize-1+at] ^= 1
			r, w := p.initiator.Register(0, m)
			p.write(wire, w, 0)
			got, want := p.respond(r, w, byPeer).PI, pi.Strip(params, make([]byte, len(data)), wire)
			if got != want {
				t.Errorf("type %d, a flip %d bytes into the tuple: got %+v, want %+v", params.Type, at-1, got, want)
			}
			transfers++
		}
	}
	if got := s.counts()["=signature"] - before; got != transfers {
		t.Errorf("the adapter had the signature of %d of %d transfers", got, transfers)
	}
}
