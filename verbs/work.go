package verbs

// Op is the operation of a work request.
type Op uint8

// The operations, with the fields of WR that each one reads.
const (
	// OpSend sends Local as one message. Post copies the bytes. A RemoteKey
	// other than 0 makes it a Send with Invalidate, if the device has those.
	OpSend Op = iota + 1
	// OpWrite copies all of Region, or else of Local, to RemoteKey at RemoteAddr.
	OpWrite
	// OpRead fills all of Region, or else of Local, from RemoteKey at RemoteAddr.
	OpRead
	// OpReadInvalidate is an OpRead that invalidates Region when its data is in.
	OpReadInvalidate
	// OpRegister makes the key of Region's last Map valid. The Region must be free.
	OpRegister
	// OpInvalidate kills the key of Region, which must be valid.
	OpInvalidate
)

// WR is a work request. Requests start in the order of posting.
// A request that fails ends the link, and the cause names its ID.
type WR struct {
	Op     Op
	Signal bool // report success to Handler.Completed
	Fence  bool // start only after all earlier Reads have finished
	ID     uint64
	Region Region
	// Local is a scatter list. Post copies the list; for a Read or a Write the
	// bytes stay lent until this request or a later one completes.
	Local      [][]byte
	RemoteKey  Key
	RemoteAddr uint64
	// KeyAt, if not 0, is for a Send that advertises a registered Region whose Window.Key
	// is 0. The provider stores the key at that offset of the message, in network byte order.
	KeyAt int
}
