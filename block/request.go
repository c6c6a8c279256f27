package block

import "github.com/iserctl/iserctl/pi"

// Op is the operation of a Request.
type Op uint8

// The operations of a Disk.
const (
	OpRead Op = iota
	OpWrite
	OpFlush // makes every write that has completed durable
	OpTrim
	OpWriteZeroes
	OpExtents // asks which blocks are allocated
)

// Request is one operation on whole blocks inside the disk.
type Request struct {
	Op     Op
	FUA    bool  // complete only when the effect is durable
	NoHole bool  // OpWriteZeroes must leave the blocks allocated
	Off    int64 // bytes
	Size   int64 // bytes; 0 for a flush
	// Buf holds the Size bytes of a read or a write. It is borrowed from the Disk, or
	// is any memory of the caller's if Geometry.MaxSegments is not 0.
	Buf   []byte
	Owner Owner
	Tag   uint64 // the owner's own

	// Data, if it has segments, holds those bytes in place of Buf.
	Data List
	// PI, if it has tuples, makes protection begin and end with the caller. Otherwise
	// a protected Disk makes the tuples of a write, and checks and drops those of a read.
	PI Protection

	// FastZero makes OpWriteZeroes fail at once with ErrSlowZero, unless it is much
	// faster than writing the zeros.
	FastZero bool
	// Extents is the room for the answer to OpExtents, and must not be empty. On success
	// it is cut to those that were found: at least one, from Off on and without gaps.
	// They may end before the range does, and neighbours may be alike.
	Extents []Extent
}

// List is a scatter list: the bytes of its segments in order, from Offset on.
//
// A segment may be empty, and may end anywhere, also inside a block or a tuple.
// Offset may pass any number of them, and bytes behind those that a request needs are
// left alone. So one chain of buffers can serve as both lists of a request, with
// two offsets.
//
// The bytes of a list may change at any time, and a read may name some of them twice.
// That spoils only the data in those bytes: it fails no check, unless the target
// of a request with PI moves its bytes out of order.
type List struct {
	Segments [][]byte
	Offset   int
}

// Protection is the caller's own T10 protection information for a read or a write.
//
// The tuples of a write are checked before Submit returns. If one is wrong, the
// request fails with ErrProtection and nothing of it is sent. Otherwise they are
// sent as they are, though with Geometry.StorageOwnsTags the storage may keep tags
// of its own. A read checks the stored tuples and returns them as they are.
// A Disk whose Geometry has no PIType must refuse both, with ErrInvalid.
//
// The checks are the guard; for types 1 and 2, that the reference tag is the low 32
// bits of the block's number; and the bits of the application tag in AppMask. None
// applies to a block whose tuple is an escape, like that of a block never written.
type Protection struct {
	// Tuples has pi.TupleLen bytes for each block, as pi.Generate makes them.
	Tuples          List
	AppTag, AppMask uint16 // an AppTag needs a mask
	// Ignore names the checks to leave out, here and in the storage. A block that is
	// written with a wrong field then fails each read that does not ignore it too.
	Ignore pi.Field
}

// Owner takes back the requests that it submitted. Its methods may be called
// from any goroutine, several at once, and must not block. Owners are told apart
// with ==, so use a pointer, and not a func.
type Owner interface {
	// Complete returns r and its memory. After an error a read has brought no data,
	// whatever the memory holds, and a write may have changed some of its blocks.
	Complete(r *Request, err error)
	// BatchEnd follows the last Complete of a batch. It is the moment to reply.
	BatchEnd()
}
