package vhost

import (
	"errors"
	"runtime/debug"
	"sync/atomic"
	"unsafe"
)

var errFault = errors.New("a part of the guest's memory is gone: its file has shrunk, or its file system is full")

// survive ends a function that touches the front end's memory. A fault in there loses
// the connection, and the function returns what its results hold by then:
//
//	defer c.survive(debug.SetPanicOnFault(true))
func (c *conn) survive(before bool) {
	debug.SetPanicOnFault(before)
	switch cause := recover().(type) {
	case nil:
	case interface{ Addr() uintptr }:
		c.lose(errFault)
	default:
		panic(cause)
	}
	c.isIntact()
}

// isIntact reports whether no covered page has faulted so far, on any goroutine. If one
// has, the connection is lost: what was read may be zeros, and what was written is gone.
func (c *conn) isIntact() bool {
	if c.faults.Load() == 0 {
		return true
	}
	c.lose(errFault)
	return false
}

// The rings are little-endian, like every machine that iserctl is built for.

func isAligned(b []byte, to uintptr) bool { return uintptr(unsafe.Pointer(&b[0]))%to == 0 }

// load16 reads two aligned bytes with the word around them, since Go has no smaller atomic.
func load16(b []byte) uint16 {
	p := unsafe.Pointer(&b[0])
	odd := uintptr(p) & 2
	return uint16(atomic.LoadUint32((*uint32)(unsafe.Add(p, -int(odd)))) >> (8 * odd))
}

// store16 writes the first half of an aligned word, whose other half is not ours, before all
// later reads. For a moment it is 0.
func store16(b []byte, value uint16) {
	p := (*uint32)(unsafe.Pointer(&b[0]))
	atomic.AndUint32(p, 0xffff0000)
	atomic.OrUint32(p, uint32(value))
}

// storePair writes two 16-bit fields that make an aligned word, after all earlier writes.
func storePair(b []byte, first, second uint16) {
	atomic.StoreUint32((*uint32)(unsafe.Pointer(&b[:4][0])), uint32(first)|uint32(second)<<16)
}
