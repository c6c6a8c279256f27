package vhost

import (
	"errors"
	"fmt"
	"runtime/debug"
)

// A descriptor of a split virtqueue (virtio 1.2, 2.7.5).
const (
	descLen      = 16
	descNext     = 1
	descWrite    = 2
	descIndirect = 4
)

// maxChain bounds the descriptors and the segments of a chain. It is above the largest
// queue's size because Linux does not count the segments of tuples against that.
const maxChain = 4 * maxQueueSize

var (
	errLongChain    = fmt.Errorf("a chain of descriptors is a loop, or has more than %d", maxChain)
	errTableOutside = errors.New("a table of descriptors lies outside the guest's memory")
)

// Chain is one request of the guest.
type Chain struct {
	// Head is below Queue.Size, and differs from that of every other open chain of the queue.
	Head uint16
	// Readable is what the guest sends, and Writable its room for the answer.
	Readable, Writable Buffer
	// Outside says that a descriptor points outside the guest's memory. Its Buffer ends there.
	Outside bool

	segments [][]byte // of both buffers
	open     bool
	order    uint64 // counts the queue's chains
}

// Buffer is a scatter list in the guest's memory, whose bytes can change at any time.
type Buffer struct {
	Segments [][]byte
	Len      int

	conn *conn
	cut  bool // by a descriptor that points outside
}

// Read copies the bytes from off on, which must be there, to dst. If it fails, the
// connection is lost.
func (b *Buffer) Read(dst []byte, off int) bool { return b.transfer(dst, off, false) }

// Write is Read in the other direction.
func (b *Buffer) Write(src []byte, off int) bool { return b.transfer(src, off, true) }

func (b *Buffer) transfer(ours []byte, off int, toGuest bool) (ok bool) {
	if b.conn.ctx.Err() != nil {
		return false
	}
	defer b.conn.survive(debug.SetPanicOnFault(true))
	for i := 0; len(ours) > 0; i++ {
		switch segment := b.Segments[i]; {
		case off >= len(segment):
			off -= len(segment)
		case toGuest:
			ours, off = ours[copy(segment[off:], ours):], 0
		default:
			ours, off = ours[copy(ours, segment[off:]):], 0
		}
	}
	return b.conn.isIntact()
}

// walk fills c from its descriptors, each of which it reads once.
func (q *Queue) walk(c *Chain) error {
	c.Readable, c.Writable, c.Outside = Buffer{conn: q.conn}, Buffer{conn: q.conn}, false
	var table uint64 // the guest's address of the indirect one
	entries, index, indirect := uint32(q.Size), uint32(c.Head), false
	into, readable := &c.Readable, 0
	for range maxChain {
		var d [descLen]byte
		switch {
		case index >= entries:
			return fmt.Errorf("descriptor %d is not in a table of %d", index, entries)
		case !indirect:
			copy(d[:], q.desc[index*descLen:])
		case !q.conn.memory.read(d[:], table+uint64(index)*descLen):
			return errTableOutside
		}
		addr, length, flags := le.Uint64(d[:]), le.Uint32(d[8:]), le.Uint16(d[12:])
		switch {
		case flags&descIndirect != 0 && (indirect || flags&descNext != 0 || length%descLen != 0):
			return errors.New("an indirect descriptor is nested, is chained, or has an odd length")
		case flags&descIndirect != 0:
			table, entries, index, indirect = addr, length/descLen, 0, true
			continue
		case flags&descWrite != 0:
			into = &c.Writable
		case into == &c.Writable:
			return errors.New("a readable descriptor follows a writable one")
		}
		if c.add(into, addr, uint64(length)); len(c.segments) > maxChain {
			break
		}
		if into == &c.Readable {
			readable = len(c.segments)
		}
		if flags&descNext == 0 {
			c.Readable.Segments, c.Writable.Segments = c.segments[:readable], c.segments[readable:]
			return nil
		}
		index = uint32(le.Uint16(d[14:]))
	}
	return errLongChain
}

// add appends a descriptor's bytes, which may lie in several regions.
func (c *Chain) add(b *Buffer, addr, length uint64) {
	for length > 0 && !b.cut {
		segment := b.conn.memory.at(addr, length)
		if segment == nil {
			b.cut, c.Outside = true, true
			return
		}
		c.segments, b.Len = append(c.segments, segment), b.Len+len(segment)
		addr, length = addr+uint64(len(segment)), length-uint64(len(segment))
	}
}

// read copies from a guest's address, and reports whether all of dst lies in the memory.
func (m *memory) read(dst []byte, addr uint64) bool {
	for len(dst) > 0 {
		n := copy(dst, m.at(addr, uint64(len(dst))))
		if n == 0 {
			return false
		}
		dst, addr = dst[n:], addr+uint64(n)
	}
	return true
}
