package nbd

import (
	"context"
	"errors"
)

// MaxPayload is the size of the largest read or write, in bytes.
const MaxPayload = 32 << 20

// Disk is the storage behind an export. Its methods may be called from any
// goroutine, and only Borrow waits.
type Disk interface {
	// Geometry describes the disk. Only the size may change, and only upwards.
	Geometry() Geometry
	// TryBorrow lends a buffer of n bytes until Return, or returns nil if it
	// would have to wait. The buffer holds stale data.
	TryBorrow(n int) []byte
	// Borrow waits its turn for a buffer of up to MaxPayload bytes. Kick first:
	// the requests that are queued hold the memory.
	Borrow(ctx context.Context, n int) ([]byte, error)
	Return(buf []byte)
	// Submit queues r. The Disk owns r and its buffer until it has passed r to
	// r.Owner.Complete, once. That may happen before Submit returns.
	Submit(r *Request)
	// Kick starts everything queued so far. It may complete requests too, so the
	// caller of Submit or Kick must hold no lock that its Owner takes.
	Kick()
}

// SharedDisk is a Disk that tells its clients apart, so that each of them hears of
// lost writes: its next flush fails, whoever else has flushed since.
type SharedDisk interface {
	Disk
	// Join comes before the first request of a client, which is known by its Owner.
	Join(client Owner)
	// Leave follows its last completion. If it wrote, a loss that it has not heard
	// of is kept for the next client to join, which may be the same program.
	Leave(client Owner, how Departure)
}

// Departure is how a client leaves a SharedDisk.
type Departure struct {
	Wrote bool
	// MissedFlush says that a flush failed whose reply could not be sent.
	MissedFlush bool
}

// Geometry is the shape of a Disk and what it can do.
type Geometry struct {
	Size        int64 // bytes
	BlockSize   int   // bytes in a logical block
	ReadOnly    bool
	Trim        bool // OpTrim works
	WriteZeroes bool // OpWriteZeroes works
}

// Op is the operation of a Request.
type Op uint8

// The operations of a Disk.
const (
	OpRead Op = iota
	OpWrite
	OpFlush // makes every write that has completed durable
	OpTrim
	OpWriteZeroes
)

// Request is one operation on whole blocks inside the disk.
type Request struct {
	Op     Op
	FUA    bool   // complete only when the effect is durable
	NoHole bool   // OpWriteZeroes must leave the blocks allocated
	Off    int64  // bytes
	Size   int64  // bytes; len(Buf) for a read or a write, 0 for a flush
	Buf    []byte // borrowed from the Disk
	Owner  Owner
	Tag    uint64 // the owner's own
}

// Owner takes back the requests that it submitted. Its methods may be called
// from any goroutine, several at once, and must not block.
type Owner interface {
	// Complete returns r and its buffer. After an error the buffer holds no data.
	Complete(r *Request, err error)
	// BatchEnd follows the last Complete of a batch. It is the moment to reply.
	BatchEnd()
}

// Errors of a Disk that a client can tell apart. Any other is an I/O error.
var (
	ErrReadOnly = errors.New("the disk is read-only")
	ErrNoSpace  = errors.New("the disk has no space left")
	ErrShutdown = errors.New("the disk is shutting down")
)
