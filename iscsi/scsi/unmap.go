package scsi

import "math"

// Range is a run of blocks.
type Range struct {
	LBA    uint64
	Blocks uint32
}

// The layout of an UNMAP parameter list (SBC-3, 5.28.2).
const (
	unmapHeaderLen = 8
	unmapRangeLen  = 16
)

// UnmapLen returns the bytes in a parameter list of so many ranges.
func UnmapLen(ranges int) int { return unmapHeaderLen + ranges*unmapRangeLen }

// Unmap builds an UNMAP whose parameter list has n bytes.
func Unmap(n uint16) CDB {
	c := newCDB(OpUnmap)
	be.PutUint16(c.b[7:], n)
	return c
}

// AppendUnmap adds the parameter list of an UNMAP to b. A list holds at most
// 4095 ranges, and BlockLimits has the LUN's own limits.
func AppendUnmap(b []byte, ranges ...Range) []byte {
	n := UnmapLen(len(ranges))
	b = be.AppendUint16(b, uint16(n-2))
	b = be.AppendUint16(b, uint16(n-unmapHeaderLen))
	b = be.AppendUint32(b, 0)
	for _, r := range ranges {
		b = be.AppendUint32(be.AppendUint32(be.AppendUint64(b, r.LBA), r.Blocks), 0)
	}
	return b
}

// WriteSame is a WRITE SAME, which sends one block and writes it to many.
type WriteSame struct {
	Unmap   bool    // the target may unmap the blocks if they then read the same
	Protect Protect // unless it is ProtectNone, a tuple follows the block
	LBA     uint64
	Blocks  uint32 // beware: 0 means every block from LBA to the end of the LUN
}

const unmapBit = 0x08

func (w WriteSame) start(op Opcode) CDB {
	c := newCDB(op)
	c.b[1] = byte(w.Protect) << 5
	if w.Unmap {
		c.b[1] |= unmapBit
	}
	return c
}

// CDB10 builds WRITE SAME(10). ok is false if the blocks are too many or reach
// past 32 bits of LBA.
func (w WriteSame) CDB10() (c CDB, ok bool) {
	if w.Blocks > math.MaxUint16 || !(RW{LBA: w.LBA, Blocks: w.Blocks}).within32() {
		return CDB{}, false
	}
	c = w.start(OpWriteSame10)
	be.PutUint32(c.b[2:], uint32(w.LBA))
	be.PutUint16(c.b[7:], uint16(w.Blocks))
	return c, true
}

// CDB16 builds WRITE SAME(16).
func (w WriteSame) CDB16() CDB {
	c := w.start(OpWriteSame16)
	be.PutUint64(c.b[2:], w.LBA)
	be.PutUint32(c.b[10:], w.Blocks)
	return c
}

// WriteSame parses a WRITE SAME of 10 or 16 bytes. ok is false for any other
// command. The flags that WriteSame lacks, such as ANCHOR, are dropped.
func (c *CDB) WriteSame() (w WriteSame, ok bool) {
	switch c.Opcode() {
	case OpWriteSame10:
		w.LBA, w.Blocks = uint64(be.Uint32(c.b[2:])), uint32(be.Uint16(c.b[7:]))
	case OpWriteSame16:
		w.LBA, w.Blocks = be.Uint64(c.b[2:]), be.Uint32(c.b[10:])
	default:
		return WriteSame{}, false
	}
	w.Unmap, w.Protect = c.b[1]&unmapBit != 0, Protect(c.b[1]>>5)
	return w, true
}

// WriteSame32 is a WRITE SAME(32), which only a LUN of PI type 2 takes. The tags
// are those of the first block, as in RW.
type WriteSame32 struct {
	WriteSame
	RefTag          uint32
	AppTag, AppMask uint16
}

const actionWriteSame32 = 0x000d

// CDB builds the command.
func (w WriteSame32) CDB() CDB {
	c := RW{Protect: w.Protect, LBA: w.LBA, Blocks: w.Blocks, RefTag: w.RefTag, AppTag: w.AppTag, AppMask: w.AppMask}.CDB32()
	if c.b[9] = actionWriteSame32; w.Unmap {
		c.b[10] |= unmapBit
	}
	return c
}

// WriteSame32 parses a WRITE SAME(32), like WriteSame.
func (c *CDB) WriteSame32() (w WriteSame32, ok bool) {
	if c.Opcode() != OpVariableLength || be.Uint16(c.b[8:]) != actionWriteSame32 {
		return WriteSame32{}, false
	}
	read := *c // whose fields lie in the same places
	read.b[9] = actionRead32
	rw, ok := read.RW()
	return WriteSame32{WriteSame{ok && c.b[10]&unmapBit != 0, rw.Protect, rw.LBA, rw.Blocks}, rw.RefTag, rw.AppTag, rw.AppMask}, ok
}
