package block

import "github.com/iserctl/iserctl/pi"

// Geometry is the shape of a Disk and what it can do.
type Geometry struct {
	Size        int64 // bytes
	BlockSize   int   // bytes in a logical block
	ReadOnly    bool
	Trim        bool // OpTrim works
	WriteZeroes bool // OpWriteZeroes works

	// PIType is the protection in use. With pi.None, no request may have tuples.
	PIType pi.Type
	// StorageOwnsTags says that the storage may change a block's application tag, and for
	// type 3 its reference tag. Keep nothing in them.
	StorageOwnsTags bool
	// MaxSegments is the most segments in a List. With 0, the Disk takes no List,
	// and no memory but what it has lent.
	MaxSegments int

	// The rest is advice, in bytes, and 0 where the Disk has none. A request need
	// not follow it.

	// PhysicalBlockSize is the least that the medium writes at once.
	PhysicalBlockSize int
	// Reads and writes are fastest in multiples of OptimalGranularity, and gain
	// nothing from being larger than OptimalTransfer.
	OptimalGranularity, OptimalTransfer int64
	// The Disk splits a read or a write above MaxTransfer, and a trim above MaxTrim.
	MaxTransfer, MaxTrim int64
	// A trim frees only whole units of TrimGranularity, which start at TrimAlignment.
	TrimGranularity, TrimAlignment int64

	// Extents says that OpExtents works, though it may find nothing but data.
	Extents bool
	// FastZero says that the Disk heeds Request.FastZero, though it may always refuse.
	FastZero bool
}
