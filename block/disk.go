package block

import "context"

// MaxPayload is the size of the largest read or write, in bytes.
const MaxPayload = 32 << 20

// Disk is the storage behind a front end. Its methods may be called from any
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
	Queue
}

// Queue takes requests. Its methods may be called from any goroutine, and never wait
// for the storage.
type Queue interface {
	// Submit queues r. The Disk owns r and its memory until it has passed r to
	// r.Owner.Complete, once. That may happen before Submit returns.
	Submit(r *Request)
	// Kick starts everything queued so far. It may complete requests too, so the
	// caller of Submit or Kick must hold no lock that its Owner takes.
	Kick()
}

// Lender is the part of a Disk that lends buffers. A Queue of a MultiQueueDisk may be one
// too, and then shares no lock with the others while memory is not short. A buffer goes
// back to the Lender that it came from.
type Lender interface {
	TryBorrow(n int) []byte
	Borrow(ctx context.Context, n int) ([]byte, error)
	Return(buf []byte)
}

// LenderOf returns where the caller of q, which is a queue of d, should borrow.
func LenderOf(d Disk, q Queue) Lender {
	if own, ok := q.(Lender); ok {
		return own
	}
	return d
}

// MultiQueueDisk is a Disk whose queues a caller can use one by one. The Disk's own
// Submit spreads requests over all of them.
type MultiQueueDisk interface {
	Disk
	// Queues returns at least one Queue, and the same ones for the life of the Disk.
	// Each completes its own requests, and shares no lock with the others while it
	// reads and writes. A flush on any of them covers the completed writes of all.
	Queues() []Queue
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

// AnnounceDisk is a Disk that may save a copy if it knows the memory that requests will lie in.
type AnnounceDisk interface {
	Disk
	// Announce names memory outside Go's heap, such as a guest's, which stays mapped and cannot
	// fault until withdraw has returned. Call that once no request lies in it any more.
	// No peer gets to reach more of it than the bytes of a command.
	//
	// With pin, the Disk may lock all of its pages for that long. The caller then vouches that
	// none is replaced, as by a hole punched in its file: a device would go on using the old one.
	Announce(memory []byte, pin bool) (withdraw func())
}
