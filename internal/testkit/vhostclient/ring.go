package vhostclient

import (
	"errors"
	"slices"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The flags of a Desc.
const (
	Next     = 1
	Write    = 2
	Indirect = 4
)

// Desc is a descriptor of a split virtqueue.
type Desc struct {
	Addr        uint64
	Len         uint32
	Flags, Next uint16
}

// Put makes d entry i of a table.
func (d Desc) Put(table Span, i int) {
	b := table.Bytes[16*i:]
	le.PutUint64(b, d.Addr)
	le.PutUint32(b[8:], d.Len)
	le.PutUint16(b[12:], d.Flags)
	le.PutUint16(b[14:], d.Next)
}

// Ring is the driver's side of a split virtqueue.
type Ring struct {
	Desc, Avail, Used Span
	CallFD            int

	machine             *Machine
	size                int
	kickFD              int
	count               [8]byte // of interrupts
	base                uint16
	nextAvail, nextUsed uint16
}

func newRing(m *Machine, size int) (*Ring, error) {
	r := &Ring{machine: m, size: size, Desc: m.Alloc(16 * size), Avail: m.Alloc(6 + 2*size), Used: m.Alloc(6 + 8*size)}
	var errs [2]error
	r.kickFD, errs[0] = unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	r.CallFD, errs[1] = unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	return r, errors.Join(errs[:]...)
}

func (r *Ring) reset() {
	clear(r.Avail.Bytes)
	clear(r.Used.Bytes)
	r.base, r.nextAvail, r.nextUsed = 0, 0, 0
}

// word returns a ring's flags and index.
func word(s Span) *atomic.Uint32 { return (*atomic.Uint32)(unsafe.Pointer(&s.Bytes[0])) }

func (r *Ring) usedIndex() uint16 { return uint16(word(r.Used).Load() >> 16) }

// Chain makes head an indirect descriptor for these buffers, and returns its table.
func (r *Ring) Chain(head uint16, readable, writable []Span) Span {
	all := slices.Concat(readable, writable)
	table := r.machine.Alloc(16 * len(all))
	for i, s := range all {
		d := Desc{Addr: s.Addr, Len: uint32(len(s.Bytes))}
		if i >= len(readable) {
			d.Flags = Write
		}
		if i+1 < len(all) {
			d.Flags, d.Next = d.Flags|Next, uint16(i+1)
		}
		d.Put(table, i)
	}
	Desc{Addr: table.Addr, Len: uint32(len(table.Bytes)), Flags: Indirect}.Put(r.Desc, int(head))
	return table
}

// Offer makes chains available, and does not kick.
func (r *Ring) Offer(heads ...uint16) {
	for _, head := range heads {
		le.PutUint16(r.Avail.Bytes[4+2*(int(r.nextAvail)%r.size):], head)
		r.nextAvail++
	}
	word(r.Avail).Store(uint32(le.Uint16(r.Avail.Bytes)) | uint32(r.nextAvail)<<16)
}

var one = []byte{1, 7: 0}

// Kick tells the back end of them.
func (r *Ring) Kick() {
	_, _ = unix.Write(r.kickFD, one) // it cannot fill up
}

// kickIsDue follows the Offer of one chain, and reports whether a back end with EVENT_IDX has asked to hear of it.
func (r *Ring) kickIsDue() bool {
	return uint16(word(Span{Bytes: r.Used.Bytes[4+8*r.size:]}).Load()) == r.nextAvail-1
}

// InterruptAfter asks a back end with EVENT_IDX for an interrupt once it has used n more chains.
func (r *Ring) InterruptAfter(n uint16) {
	word(Span{Bytes: r.Avail.Bytes[4+2*r.size:]}).Store(uint32(r.nextUsed + n - 1)) // the padding behind it is ours
}

// Poll returns the next chain that the back end has used, if there is one.
func (r *Ring) Poll() (head uint16, written int, ok bool) {
	if r.usedIndex() == r.nextUsed {
		return 0, 0, false
	}
	entry := r.Used.Bytes[4+8*(int(r.nextUsed)%r.size):]
	r.nextUsed++
	return le.Uint16(entry), int(le.Uint32(entry[4:])), true
}

// Await is Poll that waits for interrupts.
func (r *Ring) Await() (head uint16, written int, err error) {
	for r.InterruptAfter(1); ; {
		if head, written, ok := r.Poll(); ok {
			return head, written, nil
		}
		if err != nil {
			return 0, 0, err
		}
		if err = r.machine.await(r.CallFD); err == nil {
			_, err = unix.Read(r.CallFD, r.count[:])
		}
	}
}
