package tcp

import (
	"testing"

	"github.com/iserctl/iserctl/iscsi"
)

func TestOnlyBytesThatAreNotCopiedCountAsDirect(t *testing.T) {
	s, data := setup{}.login(t), random(4096)
	for name, tc := range map[string]struct {
		transfer iscsi.Transfer
		direct   int
	}{
		"plain":     {iscsi.Transfer{Data: data}, 4096},
		"small":     {iscsi.Transfer{Data: data[:512]}, 0},
		"with PI":   {iscsi.Transfer{Data: data, Signature: type1}, 0},
		"scattered": {iscsi.Transfer{Segments: [][]byte{data[:2048], data[2048:]}}, 0},
	} {
		tc.transfer.Write = true
		s.submit(&tc.transfer)
		s.receive()
		s.send(response(nil))
		if o := s.outcome(); o.Direct != tc.direct || o.Filled != tc.transfer.WireLen() || o.Invalidation != iscsi.NotInvalidated || tc.transfer.Registered {
			t.Errorf("a %s write gave %+v", name, o.Placement)
		}
	}

	// What comes in one piece with its header is copied out of the read buffer.
	got := make([]byte, len(data))
	s.submit(&iscsi.Transfer{Data: got})
	s.send(dataIn(final|status, 0, 0, data[:100]))
	if o := s.outcome(); o.Direct != 0 || o.Filled != 100 {
		t.Errorf("a short read gave %+v", o.Placement)
	}
	// No read takes more than the buffer holds, so the rest goes straight to its place.
	got = make([]byte, 1<<20)
	s.submit(&iscsi.Transfer{Data: got})
	s.send(dataIn(final|status, 0, 0, random(len(got))))
	if o := s.outcome(); o.Direct < len(got)/2 || o.Direct > len(got) {
		t.Errorf("a long read gave %+v", o.Placement)
	}
}
