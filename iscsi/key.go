package iscsi

// Key is what lets a target reach one command's buffer by RDMA.
type Key struct {
	STag uint32
	Base uint64
	Len  int // wire bytes, so with tuples if the wire has them
	// Writable says that the target may write the buffer. Otherwise it may read it.
	Writable bool
	// Standing says that the key was not made for this command. It allows both kinds
	// of access, reaches other buffers too, and lives as long as the connection.
	Standing bool
}

// KeyWatcher is a Receiver that wants to know the keys of commands.
type KeyWatcher interface {
	// Advertised is called before the command with that ITT can reach the target.
	// It may run within Datamover.Command, and must not call the Datamover.
	Advertised(itt uint32, key Key)
}

// Invalidation says which side ended a command's key.
type Invalidation uint8

// The ends of a key.
const (
	NotInvalidated      Invalidation = iota // the command had no key of its own, or got no response
	InvalidatedRemotely                     // by the target, with its response
	InvalidatedLocally                      // by the initiator, after the response
)
