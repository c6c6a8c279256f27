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
	if !t.Write {
		return false
	}
	if n := t.Signature.WireLen(size); t.Inline && n <= c.maxInline && (n <= len(c.wire) || c.lends(size)) {
		return true
	}
	return size <= c.maxImmediate && !t.Signature.Active() && len(ahs) == 0
}

// longestInline returns our side of loginkeys.InlineWrite.
func (c *conn) longestInline() int {
	if c.tails != nil {
		return iserwire.MaxSoftInline
	}
	return iserwire.MaxInline
}

// lends reports whether so many bytes go from their memory straight into the provider's frames.
// That is for whole blocks, which need no pad, on their way to our own target.
func (c *conn) lends(size int) bool {
	return c.tails != nil && c.maxInline > 0 && size > 0 && size%512 == 0
}

// sendWhole posts a command that needs no key, with the size bytes of t, which lie in data.
func (c *conn) sendWhole(s *slot, h *pdu.Header, ahs []byte, t *iscsi.Transfer, data [][]byte, size int) {
	s.lent, s.checked = c.lends(size), pi.Result{}
	if !s.lent && (size == 0 || !t.Signature.Active()) {
		c.post(c.message(uint64(s.itt), h, ahs, data, t.Offset))
		return
	}
	if err := s.tail.Reset(data, t.Offset, t.Tuples, &t.Signature, t.MoreTuples...); err != nil {
		s.phase = unused
		c.link.Close(fmt.Errorf("protect a write of %d bytes: %w", size, err))
		return
	}
	if s.lent {
		h.SetDataLen(s.tail.Len())
		if err := c.tails.PostTail(c.headers(0, uint64(s.itt), &iserwire.Header{}, h, ahs), &s.tail); err != nil {
			c.link.Close(err)
		}
		return
	}
	wire := c.wire[:s.tail.Len()]
	s.checked = s.tail.Copy(wire)
	c.post(c.message(uint64(s.itt), h, ahs, c.list(wire), 0))
}
