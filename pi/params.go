package pi

import "fmt"

// Type is a protection type. It decides what the reference tag means.
type Type uint8

// The protection types of SBC.
const (
	None  Type = iota
	Type1      // the reference tag is the low 32 bits of the LBA
	Type2      // the reference tag starts at a value in the CDB and counts blocks
	Type3      // the reference tag is opaque and not checked
)

// TupleLen is the size of one block's protection information.
const TupleLen = 8

// Field names one field of a tuple, or with | a set of them.
type Field uint8

// The fields of a tuple.
const (
	FieldGuard Field = 1 << iota
	FieldAppTag
	FieldRefTag
)

// String returns "guard", "app_tag" or "ref_tag".
func (f Field) String() string {
	switch f {
	case FieldGuard:
		return "guard"
	case FieldAppTag:
		return "app_tag"
	case FieldRefTag:
		return "ref_tag"
	}
	return fmt.Sprintf("fields(%#x)", uint8(f))
}

// Params says how the tuples of a run of blocks are made and checked.
type Params struct {
	Type      Type
	BlockSize int    // data bytes in a block: 512 or 4096
	RefTag    uint32 // of the first block; it counts up except for Type3
	AppTag    uint16
	AppMask   uint16 // the bits of the application tag that are compared
	Check     Field  // the fields that are compared; 0 checks nothing
}

// Mismatch describes a block whose tuple failed a check. For the guard,
// Expected is the CRC of the data and Actual is what the tuple holds.
type Mismatch struct {
	Block            int   // index in the run, not an LBA
	Field            Field // 0 if no check failed
	Expected, Actual uint32
}

// Result is the outcome of checking a run of blocks.
type Result struct {
	Verified int      // blocks that passed their checks
	Escaped  int      // blocks whose tuple turned the checks off
	First    Mismatch // the bad block with the lowest index
}

// OK reports whether no check failed.
func (r Result) OK() bool { return r.First.Field == 0 }
