package scsi

import (
	"errors"
	"fmt"
	"math"

	"github.com/iserctl/iserctl/pi"
)

// The sizes of READ CAPACITY data, in bytes.
const (
	Capacity10Len = 8
	Capacity16Len = 32
)

// errNeedCapacity16 reports a LUN that READ CAPACITY(10) cannot describe.
var errNeedCapacity16 = errors.New("the LUN has too many blocks for READ CAPACITY(10)")

// ReadCapacity10 builds READ CAPACITY(10).
func ReadCapacity10() CDB { return newCDB(OpReadCapacity10) }

// ReadCapacity16 builds a READ CAPACITY(16) for Capacity16Len bytes.
func ReadCapacity16() CDB {
	c := newCDB(OpServiceActionIn16)
	c.b[1] = 0x10
	be.PutUint32(c.b[10:], Capacity16Len)
	return c
}

// Capacity is the size and format of a LUN. Blocks times BlockSize is positive
// and fits an int64. READ CAPACITY(10) fills only those two.
type Capacity struct {
	Blocks    uint64
	BlockSize int // bytes, without the tuple

	// PIType is pi.None if protection is off. It can be a reserved type above
	// pi.Type3.
	PIType pi.Type
	// PIExponent is the log2 of the tuples in a block, so usually 0.
	PIExponent uint8
	// PhysicalExponent is the log2 of the blocks in a physical block.
	PhysicalExponent uint8
	Unmaps           bool // blocks can be unmapped
	ReadsZeros       bool // an unmapped block reads as zeros
}

// ParseCapacity10 decodes READ CAPACITY(10) data.
func ParseCapacity10(b []byte) (Capacity, error) {
	if len(b) < Capacity10Len {
		return Capacity{}, &ShortError{"READ CAPACITY(10) data", len(b), Capacity10Len}
	}
	last := be.Uint32(b)
	if last == math.MaxUint32 {
		return Capacity{}, errNeedCapacity16
	}
	return newCapacity(uint64(last), be.Uint32(b[4:]))
}

// ParseCapacity16 decodes READ CAPACITY(16) data.
func ParseCapacity16(b []byte) (Capacity, error) {
	const used = 16 // the rest is reserved
	if len(b) < used {
		return Capacity{}, &ShortError{"READ CAPACITY(16) data", len(b), used}
	}
	c, err := newCapacity(be.Uint64(b), be.Uint32(b[8:]))
	if err != nil {
		return Capacity{}, err
	}
	if b[12]&0x01 != 0 {
		c.PIType, c.PIExponent = pi.Type(b[12]>>1&7+1), b[13]>>4
	}
	c.PhysicalExponent = b[13] & 0x0f
	c.Unmaps, c.ReadsZeros = b[14]&0x80 != 0, b[14]&0x40 != 0
	return c, nil
}

func newCapacity(last uint64, blockSize uint32) (Capacity, error) {
	if blockSize == 0 || blockSize > math.MaxInt32 || last >= math.MaxInt64/uint64(blockSize) {
		return Capacity{}, fmt.Errorf("impossible capacity: the last LBA is %d and a block has %d bytes", last, blockSize)
	}
	return Capacity{Blocks: last + 1, BlockSize: int(blockSize)}, nil
}
