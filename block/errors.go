package block

import "errors"

// The kinds of error that a client can tell apart, with errors.Is. Any other is an
// I/O error.
var (
	ErrReadOnly = errors.New("the disk is read-only")
	ErrNoSpace  = errors.New("the disk has no space left")
	ErrShutdown = errors.New("the disk is shutting down")
	// ErrInvalid means that the request breaks the Geometry or the rules of Request.
	// Nothing of it was done.
	ErrInvalid = errors.New("the request is not valid")
	// ErrProtection means that a block and its tuple do not agree, whoever found that.
	ErrProtection = errors.New("a block failed its protection check")
	// ErrReservation means that a reservation keeps this host out.
	ErrReservation = errors.New("the disk is reserved for another host")
	// ErrMedium means that the storage could not read or write its medium.
	ErrMedium = errors.New("the disk's medium has failed")
	// ErrWritesLost means that writes which had succeeded may be gone, as after a power
	// loss. Write again what came after the last flush that succeeded.
	ErrWritesLost = errors.New("writes may be lost")
	// ErrTransport means that the storage could not be reached in time. A write that
	// fails so may take effect all the same, but not on top of a later one.
	ErrTransport = errors.New("the disk cannot be reached")
	// ErrSlowZero is the refusal of a request with FastZero. It is no fault.
	ErrSlowZero = errors.New("the disk cannot zero these blocks faster than it writes them")
)

// BadBlockError is an error that names the first block at fault. Find it with errors.As.
type BadBlockError interface {
	error
	// BadBlock returns the number of that block in the disk.
	BadBlock() uint64
}
