package scsi

import (
	"math"

	"github.com/iserctl/iserctl/pi"
)

// Protect is the RDPROTECT or WRPROTECT field. Every value but ProtectNone puts
// a tuple behind each block on the wire, and says what the target checks.
type Protect uint8

// The values of Protect. 5 acts like ProtectAll; 6 and 7 are reserved.
const (
	ProtectNone      Protect = 0 // the target alone makes and checks tuples
	ProtectAll       Protect = 1
	ProtectTags      Protect = 2
	ProtectUnchecked Protect = 3
	ProtectGuard     Protect = 4
)

// Checks returns the fields that p asks the target to compare, where it knows
// what to expect. ok is false for a reserved value.
func (p Protect) Checks() (fields pi.Field, ok bool) {
	switch p {
	case ProtectNone, ProtectAll, 5:
		return pi.FieldGuard | pi.FieldAppTag | pi.FieldRefTag, true
	case ProtectTags:
		return pi.FieldAppTag | pi.FieldRefTag, true
	case ProtectUnchecked:
		return 0, true
	case ProtectGuard:
		return pi.FieldGuard, true
	}
	return 0, false
}

// RW is a READ or a WRITE of any CDB size.
type RW struct {
	Write   bool
	FUA     bool
	Protect Protect
	LBA     uint64
	Blocks  uint32

	// Only the 32-byte CDBs carry the expected tags.
	RefTag  uint32 // of the first block
	AppTag  uint16
	AppMask uint16 // the bits of the application tag that are compared
}

const (
	fuaBit        = 0x08
	writeBit      = 0x02 // all that tells a WRITE's code from its READ's
	actionRead32  = 0x0009
	additionalLen = MaxCDBLen - 8 // byte 7 of a 32-byte CDB
)

func (r *RW) flags() byte {
	f := byte(r.Protect) << 5
	if r.FUA {
		f |= fuaBit
	}
	return f
}

func (r RW) start(read Opcode) CDB {
	c := newCDB(read)
	if r.Write {
		c.b[0] |= writeBit
	}
	c.b[1] = r.flags()
	return c
}

// CDB10 builds READ(10) or WRITE(10). ok is false if the blocks are too many or
// reach past 32 bits of LBA.
func (r RW) CDB10() (c CDB, ok bool) {
	if r.Blocks > math.MaxUint16 || !r.within32() {
		return CDB{}, false
	}
	c = r.start(OpRead10)
	be.PutUint32(c.b[2:], uint32(r.LBA))
	be.PutUint16(c.b[7:], uint16(r.Blocks))
	return c, true
}

func (r RW) within32() bool {
	return r.LBA <= math.MaxUint32 && r.LBA+uint64(r.Blocks) <= 1<<32
}

// CDB16 builds READ(16) or WRITE(16).
func (r RW) CDB16() (c CDB) {
	r.PutCDB16(&c)
	return c
}

// PutCDB16 is CDB16 for the I/O path. Copying a CDB that was just built costs more than building it.
func (r *RW) PutCDB16(c *CDB) {
	*c = CDB{n: 16}
	if c.b[0] = byte(OpRead16); r.Write {
		c.b[0] |= writeBit
	}
	c.b[1] = r.flags()
	be.PutUint64(c.b[2:], r.LBA)
	be.PutUint32(c.b[10:], r.Blocks)
}

// CDB32 builds READ(32) or WRITE(32), which only a LUN of PI type 2 takes.
func (r RW) CDB32() CDB {
	c := CDB{n: MaxCDBLen}
	c.b[0] = byte(OpVariableLength)
	c.b[7] = additionalLen
	c.b[9] = actionRead32
	if r.Write {
		c.b[9] |= writeBit
	}
	c.b[10] = r.flags()
	be.PutUint64(c.b[12:], r.LBA)
	be.PutUint32(c.b[20:], r.RefTag)
	be.PutUint16(c.b[24:], r.AppTag)
	be.PutUint16(c.b[26:], r.AppMask)
	be.PutUint32(c.b[28:], r.Blocks)
	return c
}

// RW parses a READ or WRITE of 6, 10, 12, 16 or 32 bytes. ok is false for any
// other command. The DPO hint and the group number are dropped.
func (c *CDB) RW() (r RW, ok bool) {
	b := &c.b
	code, flags := b[0], b[1]
	switch c.Opcode() {
	case OpRead6, OpWrite6:
		r.LBA, r.Blocks = uint64(be.Uint32(b[0:])&0x1fffff), uint32(b[4])
		if r.Blocks == 0 {
			r.Blocks = 256
		}
		flags = 0
	case OpRead10, OpWrite10:
		r.LBA, r.Blocks = uint64(be.Uint32(b[2:])), uint32(be.Uint16(b[7:]))
	case OpRead12, OpWrite12:
		r.LBA, r.Blocks = uint64(be.Uint32(b[2:])), be.Uint32(b[6:])
	case OpRead16, OpWrite16:
		r.LBA, r.Blocks = be.Uint64(b[2:]), be.Uint32(b[10:])
	case OpVariableLength:
		if c.n != MaxCDBLen || b[7] != additionalLen || be.Uint16(b[8:])&^writeBit != actionRead32 {
			return RW{}, false
		}
		code, flags = b[9], b[10]
		r.LBA, r.Blocks = be.Uint64(b[12:]), be.Uint32(b[28:])
		r.RefTag, r.AppTag, r.AppMask = be.Uint32(b[20:]), be.Uint16(b[24:]), be.Uint16(b[26:])
	default:
		return RW{}, false
	}
	r.Write, r.FUA, r.Protect = code&writeBit != 0, flags&fuaBit != 0, Protect(flags>>5)
	return r, true
}
