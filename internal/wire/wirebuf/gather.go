package wirebuf

import (
	"slices"

	"github.com/iserctl/iserctl/pi"
)

// Gather fills dst with the wire bytes [off, off+len(dst)), which the caller
// has checked against Len. Stored tuples go out as they are, even bad ones.
// In order, each guard is made or checked on the very bytes that dst gets, whatever
// a guest does to the memory during or between the calls.
func (v *View) Gather(dst []byte, off int) { v.gather(dst, off, &summer{}) }

// GatherSum is Gather that continues the CRC32C sum over dst, in the same pass.
func (v *View) GatherSum(dst []byte, off int, sum uint32) uint32 {
	s := summer{true, sum}
	v.gather(dst, off, &s)
	return s.sum
}

func (v *View) gather(dst []byte, off int, s *summer) {
	v.mustContain(off, len(dst))
	if v.wireStride == 0 {
		s.read(dst, &v.mem, off)
		return
	}
	for len(dst) > 0 {
		block, at := off/v.wireStride, off%v.wireStride
		n := 0
		if at == 0 {
			n = v.gatherBlocks(dst, block, s)
		}
		if n == 0 {
			if n = min(len(dst), v.wireStride-at); n == v.wireStride && v.sig.Wire {
				v.gatherStraddling(dst[:n], block)
			} else {
				v.gatherPart(dst[:n], block, at)
			}
			s.add(dst[:n])
		}
		dst, off = dst[n:], off+n
	}
}

// gatherBlocks gathers as many whole blocks as one pass can, and returns their
// wire bytes.
func (v *View) gatherBlocks(dst []byte, block int, s *summer) int {
	limit, counts := len(dst)/v.wireStride, v.checksStored()
	if counts && block < v.settled {
		limit, counts = min(limit, v.settled-block), false
	}
	data, tuples, n := v.contiguous(block, limit)
	if n == 0 {
		return 0
	}
	v.checkStored(block)
	if dst = dst[:n*v.wireStride]; s.on && v.sig.Wire {
		if v.sig.Memory == pi.DataOnly {
			tuples = nil // those in side were received
		}
		sum, escaped, ok := v.runOf(block, n, dst, data, tuples).Send(s.sum)
		if s.sum = sum; counts {
			v.countRun(escaped, ok)
		}
		return len(dst)
	}
	p := v.sig.Advance(block)
	if !counts {
		p.Check = 0
	}
	res := pi.Copy(p, pi.Buffer{Layout: v.wireLayout(), Data: dst},
		pi.Buffer{Layout: v.sig.Memory, Data: data, Tuples: tuples})
	s.add(dst)
	if counts {
		v.count(res, n)
	}
	return n * v.wireStride
}

// gatherStraddling gathers a block and its tuple, which may lie in several elements.
// It makes or checks the guard on the copy, which nobody else can change.
func (v *View) gatherStraddling(dst []byte, block int) {
	data, tuple := dst[:v.sig.BlockSize], dst[v.sig.BlockSize:]
	v.mem.read(data, block*v.memStride)
	if v.sig.Memory == pi.DataOnly {
		pi.Generate(v.sig.Advance(block), data, tuple)
		return
	}
	v.loadTuple(block, (*[pi.TupleLen]byte)(tuple))
	if v.checkStored(block); v.checksStored() && v.settled == block {
		v.count(pi.Verify(v.sig.Advance(block), data, tuple), 1)
	}
}

// gatherPart gathers bytes of one block, from byte at of its wire form. All parts
// that follow one another come from one copy of the block, so they fit its guard.
func (v *View) gatherPart(dst []byte, block, at int) {
	if at == 0 || v.held != block+1 {
		n := v.sig.BlockSize + pi.TupleLen
		v.leaving, v.held = slices.Grow(v.leaving[:0], n)[:n], block+1
		v.gatherStraddling(v.leaving, block)
	}
	copy(dst, v.leaving[at:])
}

// checksStored reports whether Gather has tuples to check, and the result is its own.
func (v *View) checksStored() bool { return v.sig.Memory != pi.DataOnly && !v.inbound }

// checkStored checks the unsettled blocks below end, if that is Gather's work.
func (v *View) checkStored(end int) {
	for v.checksStored() && v.settled < end {
		v.count(v.verify(v.settled), 1)
	}
}
