package iser

import (
	"fmt"

	"github.com/iserctl/iserctl/internal/wire/iserwire"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/pdu"
	"github.com/iserctl/iserctl/pi"
)

// immediate reports whether all of a write goes in the command's own Send.
// Otherwise none of it does, because targets and RFC 7145, 6.9 disagree on the
// base offset of a write that is partly immediate. The Linux target needs the
// whole of a protected write in its RDMA Read, and misreads data behind an AHS.
// Only our own target agrees to take those inline.
func (c *conn) immediate(t *iscsi.Transfer, size int, ahs []byte) bool {
	switch {
	case !t.Write:
		return false
	case t.Inline && t.Signature.WireLen(size) <= c.maxInline:
		return true
	}
	return size <= c.maxImmediate && !t.Signature.Active() && len(ahs) == 0
}

// sendWhole posts a command that needs no key, with its data if it has any.
func (c *conn) sendWhole(s *slot, h *pdu.Header, ahs []byte, t *iscsi.Transfer, data [][]byte) {
	offset := t.Offset
	if s.checked = (pi.Result{}); t.Write && t.Signature.Active() {
		if err := c.view.Reset(data, offset, t.Tuples, &t.Signature, t.MoreTuples...); err != nil {
			s.phase = unused
			c.link.Close(fmt.Errorf("protect a write of %d bytes: %w", t.DataLen(), err))
			return
		}
		// The guards are made or checked on this copy, which nobody else can change.
		wire := c.wire[:c.view.Len()]
		c.view.Gather(wire, 0)
		s.checked, data, offset = c.view.Finish(), c.list(wire), 0
	}
	c.post(append(c.chain[:0], c.message(uint64(s.itt), &iserwire.Header{}, h, ahs, data, offset)))
}
