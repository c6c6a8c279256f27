package vhostscsi

import (
	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/iscsi/scsi"
	"github.com/iserctl/iserctl/pi"
)

const allFields = pi.FieldGuard | pi.FieldAppTag | pi.FieldRefTag

// maxTransfer returns the most blocks in a READ or a WRITE: those that fit one buffer of
// the arena with their tuples. The Disk splits them for the target.
func maxTransfer(g *block.Geometry) uint32 {
	return uint32(block.MaxPayload / (g.BlockSize + pi.TupleLen))
}

// place fills in the request's operation and range, if the disk takes them.
func (c *command) place(g *block.Geometry, op block.Op, lba uint64, blocks uint32) result {
	size := int64(g.BlockSize)
	switch total := uint64(g.Size / size); {
	case op != block.OpRead && g.ReadOnly:
		return writeProtected
	case lba > total || uint64(blocks) > total-lba:
		return outOfRange
	}
	c.request = block.Request{Op: op, Off: int64(lba) * size, Size: int64(blocks) * size}
	return good
}

// carries checks that the chain has exactly this much data and these tuples, in that direction.
func (c *command) carries(out bool, data, tuples int) result {
	e, other := c.in, c.out
	if out {
		e, other = c.out, c.in
	}
	switch {
	case e.data < data:
		return overrun
	case e.data > data || e.tuples != tuples || !other.isEmpty():
		return invalidLength
	}
	return good
}

// prepareRW makes the request of a READ or a WRITE.
func (c *command) prepareRW(rw scsi.RW) result {
	g, r := c.queue.disk.Geometry(), &c.request
	op := block.OpRead
	if rw.Write {
		op = block.OpWrite
	}
	// A protected command may come without tuples: the guest then leaves them to its adapter.
	tuples := 0
	if rw.Protect != scsi.ProtectNone && c.in.tuples+c.out.tuples > 0 {
		tuples = int(rw.Blocks) * pi.TupleLen
	}
	checks, refusal := c.protection(&rw, tuples > 0)
	if refusal != good {
		return refusal
	}
	if rw.Blocks > maxTransfer(&g) {
		return invalidField
	}
	if refusal = c.place(&g, op, rw.LBA, rw.Blocks); refusal != good {
		return refusal
	}
	if refusal = c.carries(rw.Write, int(r.Size), tuples); refusal != good || r.Size == 0 {
		return refusal
	}
	r.FUA = rw.FUA
	// The seam makes other checks than its own only for a caller that takes the tuples.
	if tuples == 0 && !rw.Write && (checks.Ignore != 0 || checks.AppMask != 0) {
		tuples = int(rw.Blocks) * pi.TupleLen
	}
	if tuples > 0 {
		r.PI = checks
	}
	if rw.Write || !c.queue.ring.Sealed || tuples != c.in.tuples {
		return c.stage(tuples)
	}
	list := c.chain.Writable.Segments
	if r.Data = (block.List{Segments: list, Offset: c.in.dataAt()}); tuples > 0 {
		r.PI.Tuples = block.List{Segments: list, Offset: c.in.tuplesAt}
	}
	return good
}

// protection returns the checks that RDPROTECT or WRPROTECT asks for (SBC-3, 5.11 and 5.33).
func (c *command) protection(rw *scsi.RW, hasTuples bool) (p block.Protection, refusal result) {
	piType, long := c.queue.piType, c.cdb.Opcode() == scsi.OpVariableLength
	fields, known := rw.Protect.Checks()
	switch {
	case long && piType != pi.Type2:
		return p, invalidOpcode
	case rw.Protect == scsi.ProtectNone:
		return p, good
	case !long && piType == pi.Type2:
		return p, invalidOpcode
	case !known, piType == pi.None:
		return p, invalidField
	case long && fields&pi.FieldRefTag != 0 && rw.RefTag != uint32(rw.LBA): // the seam expects no other
		return p, invalidField
	case rw.Write && !hasTuples && rw.AppTag&rw.AppMask != 0: // it would store the tag 0
		return p, invalidField
	}
	if p.Ignore = allFields &^ fields; rw.AppMask != 0 {
		p.AppTag, p.AppMask = rw.AppTag, rw.AppMask
	}
	return p, good
}

// stage gives the request memory from its lane's buffers, and copies a write into it.
func (c *command) stage(tuples int) result {
	q, r, size := c.queue, &c.request, int(c.request.Size)
	if c.staged = q.buffers.TryBorrow(size + tuples); c.staged == nil {
		q.kick()
		var err error
		if c.staged, err = q.buffers.Borrow(q.ring.Connection(), size+tuples); err != nil {
			return result{response: responseTransportFailure}
		}
	}
	r.Buf, c.tuples[0] = c.staged[:size], c.staged[size:]
	if tuples > 0 {
		r.PI.Tuples.Segments = c.tuples[:]
	}
	if from := &c.chain.Readable; r.Op == block.OpWrite && (!from.Read(c.tuples[0], c.out.tuplesAt) || !from.Read(r.Buf, c.out.dataAt())) {
		return malformed
	}
	return good
}

// scatter copies a staged read to the guest. If that fails, the connection is lost.
func (c *command) scatter() {
	c.chain.Writable.Write(c.tuples[0][:c.in.tuples], c.in.tuplesAt)
	c.chain.Writable.Write(c.request.Buf, c.in.dataAt())
}
