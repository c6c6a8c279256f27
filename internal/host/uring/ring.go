// Package uring is as much of io_uring(7) as a ublk server needs.
//
// Addresses reach the kernel as integers, which Go neither follows nor updates. So
// what an Entry names must lie in a Buffer, and stay there until its completion.
package uring

import (
	"errors"
	"os"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/cpu"
	"golang.org/x/sys/unix"
)

// From linux/io_uring.h.
const (
	setupSubmitAll    = 1 << 7
	setupCoopTaskrun  = 1 << 8
	setupSQE128       = 1 << 10
	setupSingleIssuer = 1 << 12
	setupDeferTaskrun = 1 << 13

	enterGetEvents = 1 << 0
	offsetEntries  = 0x10000000
)

// setupParams is struct io_uring_params.
type setupParams struct {
	sqEntries, cqEntries, flags uint32
	_                           [7]uint32
	sq                          struct{ head, tail, _, _, _, _, array, _, _, _ uint32 }
	cq                          struct{ head, tail, _, _, _, completions, _, _, _, _ uint32 }
}

// Ring is a submission queue and its completion queue. Only the thread that made it
// may use it, so its goroutine must be locked to that thread. Close is the exception.
type Ring struct {
	fd                             int
	rings, entryMemory             []byte
	sqHead, sqTail, cqHead, cqTail *atomic.Uint32
	entries                        []Entry
	completions                    []Completion
	added                          uint32 // what sqTail becomes at the next Enter

	_ cpu.CacheLinePad // the next in memory may be another queue's
}

// New makes a ring for at least that many entries between two calls of Enter, and
// twice as many completions. It needs Linux 6.1.
func New(entries int) (*Ring, error) {
	p := setupParams{flags: setupSubmitAll | setupCoopTaskrun | setupSQE128 | setupSingleIssuer | setupDeferTaskrun}
	fd, _, errno := unix.Syscall(unix.SYS_IO_URING_SETUP, uintptr(entries), uintptr(unsafe.Pointer(&p)), 0)
	if errno != 0 {
		return nil, os.NewSyscallError("io_uring_setup", errno)
	}
	r := &Ring{fd: int(fd)}
	var err error
	size := max(p.sq.array+4*p.sqEntries, p.cq.completions+p.cqEntries*uint32(unsafe.Sizeof(Completion{})))
	if r.rings, err = r.mmap(0, size); err == nil {
		r.entryMemory, err = r.mmap(offsetEntries, p.sqEntries*uint32(unsafe.Sizeof(Entry{})))
	}
	if err != nil {
		return nil, errors.Join(err, r.Close())
	}
	word := func(off uint32) *atomic.Uint32 { return (*atomic.Uint32)(unsafe.Pointer(&r.rings[off])) }
	r.sqHead, r.sqTail, r.cqHead, r.cqTail = word(p.sq.head), word(p.sq.tail), word(p.cq.head), word(p.cq.tail)
	r.entries = unsafe.Slice((*Entry)(unsafe.Pointer(&r.entryMemory[0])), p.sqEntries)
	r.completions = unsafe.Slice((*Completion)(unsafe.Pointer(&r.rings[p.cq.completions])), p.cqEntries)
	for i := range p.sqEntries { // entries are submitted in their own order
		word(p.sq.array + 4*i).Store(i)
	}
	return r, nil
}

func (r *Ring) mmap(off int64, size uint32) ([]byte, error) {
	b, err := unix.Mmap(r.fd, off, int(size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_POPULATE)
	return b, os.NewSyscallError("mmap", err)
}

// Add queues e for the next Enter. It panics if the ring is full.
func (r *Ring) Add(e *Entry) {
	if int(r.added-r.sqHead.Load()) == len(r.entries) {
		panic("uring: the submission queue is full")
	}
	r.entries[int(r.added)&(len(r.entries)-1)] = *e
	r.added++
}

// HasAdded reports whether the next Enter has anything to submit.
func (r *Ring) HasAdded() bool { return r.added != r.sqHead.Load() }

// Enter submits what was added, and collects what has completed. With wait, it
// returns only when Next has something.
func (r *Ring) Enter(wait bool) error {
	r.sqTail.Store(r.added)
	var least uintptr
	if wait {
		least = 1
	}
	for {
		_, _, errno := unix.Syscall6(unix.SYS_IO_URING_ENTER, uintptr(r.fd), uintptr(r.added-r.sqHead.Load()), least, enterGetEvents, 0, 0)
		switch errno {
		case 0, unix.EINTR:
		case unix.EAGAIN, unix.ENOMEM: // the kernel is short of memory
			time.Sleep(time.Millisecond)
		default:
			return os.NewSyscallError("io_uring_enter", errno)
		}
		if r.sqHead.Load() == r.added && (!wait || r.cqHead.Load() != r.cqTail.Load()) {
			return nil
		}
	}
}

// Next takes the oldest completion, if there is one.
func (r *Ring) Next() (c Completion, ok bool) {
	head := r.cqHead.Load()
	if head == r.cqTail.Load() {
		return c, false
	}
	c = r.completions[int(head)&(len(r.completions)-1)]
	r.cqHead.Store(head + 1)
	return c, true
}

// Do runs e on a ring that has nothing else under way.
func (r *Ring) Do(e *Entry) (int, error) {
	r.Add(e)
	if err := r.Enter(true); err != nil {
		return 0, err
	}
	c, _ := r.Next()
	return int(max(c.Result, 0)), c.Err()
}

// Close has the kernel cancel what is pending. It does not wait for that.
func (r *Ring) Close() error {
	var errs []error
	for _, b := range [][]byte{r.rings, r.entryMemory} {
		if b != nil {
			errs = append(errs, unix.Munmap(b))
		}
	}
	return errors.Join(append(errs, unix.Close(r.fd))...)
}

// Buffer is memory that never moves.
type Buffer []byte

// NewBuffer returns size bytes of zeroes, which start a page.
func NewBuffer(size int) (Buffer, error) {
	b, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	return b, os.NewSyscallError("mmap", err)
}

// Address returns that of the first byte.
func (b Buffer) Address() uint64 { return uint64(uintptr(unsafe.Pointer(unsafe.SliceData(b)))) }

// Free takes what NewBuffer returned.
func (b Buffer) Free() error { return unix.Munmap(b) }
