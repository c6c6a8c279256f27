package uring

import "golang.org/x/sys/unix"

// Op is the operation of an Entry.
type Op uint8

// The operations in use.
const (
	OpRead    Op = 22
	OpWrite   Op = 23
	opPoll    Op = 6
	opUnpoll  Op = 7
	opCommand Op = 46
)

// Entry is struct io_uring_sqe in its long form. What a field means depends on Op.
type Entry struct {
	Op       Op
	_        [3]byte
	FD       int32
	Off      uint64
	Address  uint64
	Len      uint32
	OpFlags  uint32
	UserData uint64 // comes back in the Completion
	_        [8]byte
	// Tail is the body of a command, or the attributes of a read or a write.
	Tail [80]byte
}

// Command returns an entry for a command of the driver behind fd. Its body goes in Tail.
func Command(fd int, number uint32, userData uint64) Entry {
	return Entry{Op: opCommand, FD: int32(fd), Off: uint64(number), UserData: userData}
}

// Watch returns an entry that completes whenever fd gets input, for as long as its
// completions have More.
func Watch(fd int, userData uint64) Entry {
	const multishot = 1 << 0
	return Entry{Op: opPoll, FD: int32(fd), Len: multishot, OpFlags: unix.POLLIN, UserData: userData}
}

// Unwatch returns an entry that ends the Watch with the user data watch.
func Unwatch(watch, userData uint64) Entry {
	return Entry{Op: opUnpoll, Address: watch, UserData: userData}
}

// Completion is struct io_uring_cqe.
type Completion struct {
	UserData uint64
	Result   int32
	flags    uint32
}

// Err returns the error number in Result, or nil.
func (c Completion) Err() error {
	if c.Result < 0 {
		return unix.Errno(-c.Result)
	}
	return nil
}

// More reports whether the entry will complete again.
func (c Completion) More() bool { return c.flags&(1<<1) != 0 }
