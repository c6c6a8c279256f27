package verbs

import "github.com/iserctl/iserctl/pi"

// Key is an STag or rkey: a 24-bit index above an 8-bit tag. It is never 0.
type Key uint32

// Access is a set of rights on a region. Local reading is always allowed.
type Access uint8

// The rights. A mapping with LocalWrite is inbound: bytes go from the wire to
// memory. Any other is outbound.
const (
	LocalWrite  Access = 1 << iota
	RemoteRead         // the peer may read
	RemoteWrite        // the peer may write; needs LocalWrite
)

// Mapping is the memory behind one use of a Region.
type Mapping struct {
	// Data is a scatter list. Offset skips that many bytes of its first element.
	Data   [][]byte
	Offset int
	// Signature makes this a signature region, unless it is zero. Tuples is the
	// second buffer of a pi.Separate layout, and MoreTuples continues it.
	Signature  pi.Signature
	Tuples     []byte
	MoreTuples [][]byte
	Access     Access
	// Tag becomes the low byte of the key, where the device lets us choose.
	Tag uint8
	// Late lets a provider whose keys are slow to make do that in the background, once
	// OpRegister is posted. Window.Key is then 0, and a Send gets the key by WR.KeyAt.
	// Later requests still start in order. But they do not wait for the Region's
	// OpInvalidate, and if that is signalled, it completes whenever the key is dead:
	// it vouches only for the Region's own requests, and no later one vouches for it.
	Late bool
}

// Window is what a peer needs to reach a mapped Region.
type Window struct {
	Key  Key    // 0 if it comes late; see Mapping.Late
	Base uint64 // the address of the first byte; unrelated to any pointer
	Len  int    // wire bytes, so with tuples if the wire has them
	// Mapped counts the bytes of Mapping.Data that the window covers. It falls
	// short at a gap that the device cannot describe and at the region's limit.
	Mapped int
	// Direct says that the device moves the data to or from Mapping.Data itself,
	// so the CPU does not copy it.
	Direct bool
	// Standing says that Key is not this use's own: registering and invalidating
	// the Region do nothing to it.
	Standing bool
}

// Status is what happened to a Region while its key was valid.
type Status struct {
	// Filled counts the wire bytes of an inbound mapping that arrived, from its
	// start up to the first hole. For an outbound mapping it counts the bytes
	// that were taken from it, up to its length. It is -1 if the provider cannot tell.
	Filled int
	// PI is the result of a signature region's checks.
	PI pi.Result
}

// Region is a fast-registration object. One use of it is Map, OpRegister, the
// transfer, an invalidation by either side, and Finish. One goroutine at a time
// may call its methods.
type Region interface {
	// Map points a free Region at memory. It copies the lists but borrows the
	// bytes. A signature mapping is all or nothing.
	Map(m *Mapping) (Window, error)
	// Finish ends the use. Call it once the key is known to be invalid, or if
	// the registration was never posted; not after Handler.Closed. Inbound
	// memory holds the data only when Finish has returned.
	Finish() Status
}
