package session

import (
	"slices"

	"github.com/iserctl/iserctl/internal/target/device"
	"github.com/iserctl/iserctl/iscsi/pdu"
	"github.com/iserctl/iserctl/iscsi/scsi"
	"github.com/iserctl/iserctl/pi"
)

// comesWhole reports whether data, which came in t's command, is all of a write that may come so.
func (s *Session) comesWhole(t *Task, data []byte) bool {
	return t.Dir == device.Out && t.Status == scsi.StatusGood &&
		len(data) == int(t.Expected) && len(data) <= max(s.cfg.MaxImmediate, s.cfg.MaxInline)
}

// unpack copies such a write to t's own memory, and checks or makes its tuples on the way.
func (s *Session) unpack(t *Task, data []byte) {
	n, sig := t.DataLen+t.TuplesLen, &t.Signature
	t.Unsolicited, t.unpacked = slices.Grow(t.Unsolicited, n)[:n], true
	if !sig.Active() {
		copy(t.Unsolicited, data)
		return
	}
	from := pi.Buffer{Data: data[:t.WireLen()]}
	if sig.Wire {
		from.Layout = pi.Interleaved
	}
	to := pi.Buffer{Layout: pi.Separate, Data: t.Unsolicited[:t.DataLen], Tuples: t.Unsolicited[t.DataLen:]}
	if res := pi.Copy(sig.Params, to, from); !res.OK() {
		s.failPI(t, res.First)
		t.finished = true
	}
}

// lastClear is what a session knows of the last time that a unit's task set was cleared.
//
// An initiator that cannot replace an old session resets the LUN instead. That stops a
// write whose data has to be fetched, but not an inline one that the network delivers later.
type lastClear struct {
	count  uint32 // as the unit has it
	statSN uint32 // of the first response after we learned of it
	unseen bool   // no command has acknowledged that response yet
}

// mayBeOlder reports whether t, whose header is h, may have been sent before that time.
// Only a command that acknowledges a later response cannot have been.
func (c *lastClear) mayBeOlder(t *Task, h *pdu.Header, statSN uint32) bool {
	if n := t.Clears(); n != c.count {
		*c = lastClear{n, statSN, true}
	}
	c.unseen = c.unseen && statSN-h.Get(pdu.ExpStatSN) >= statSN-c.statSN
	return c.unseen
}
