package wirebuf

import (
	"slices"

	"github.com/iserctl/iserctl/internal/wire/crc"
	"github.com/iserctl/iserctl/pi"
)

// Place stores src as the wire bytes [off, off+len(src)), which the caller has
// checked against Len.
func (v *View) Place(src []byte, off int) { v.place(src, off, &summer{}) }

// PlaceSum is Place that continues the CRC32C sum over src, in the same pass.
func (v *View) PlaceSum(src []byte, off int, sum uint32) uint32 {
	s := summer{true, sum}
	v.place(src, off, &s)
	return s.sum
}

// PlaceIntact is Place for bytes that a CRC32C covers. It reports whether sum, continued
// over src and then pad, comes to want. If not, the bytes neither count as arrived nor
// show in the result of the checks, and no byte that had arrived has changed.
//
// Bytes in order take one pass, so damaged ones do reach memory that was still to be filled.
func (v *View) PlaceIntact(src []byte, off int, sum uint32, pad []byte, want uint32) bool {
	if !v.arrived.endsAt(off) || v.wireStride != 0 && !v.checksAsTheyCome() {
		intact := crc.Update(crc.Update(sum, src), pad) == want
		if intact {
			v.Place(src, off)
		}
		return intact
	}
	settled, result, s := v.settled, v.result, summer{true, sum}
	v.place(src, off, &s)
	if s.add(pad); s.sum != want {
		// The block that was arriving in parts may be lost from cut, but is still in memory.
		v.arrived.filled, v.settled, v.result, v.deferred = off, settled, result, v.wireStride != 0
	}
	return s.sum == want
}

// checksAsTheyCome reports whether blocks are checked on the wire's side, and all that
// is settled was placed.
func (v *View) checksAsTheyCome() bool {
	return v.sig.Wire && !v.deferred && (v.inbound || v.settled == 0)
}

func (v *View) place(src []byte, off int, s *summer) {
	v.mustContain(off, len(src))
	if len(src) == 0 {
		return
	}
	if v.wireStride == 0 {
		s.write(&v.mem, src, off)
		v.arrived.add(off, off+len(src), v.length)
		return
	}
	if v.held = 0; !v.inbound {
		v.turnInbound()
	}
	if off != v.arrived.filled {
		v.deferred = true
	}
	if off < v.settled*v.wireStride {
		// What was settled is about to change.
		v.settled, v.result = 0, pi.Result{}
	}
	for len(src) > 0 {
		block, at := off/v.wireStride, off%v.wireStride
		n := 0
		if at == 0 {
			n = v.placeBlocks(src, block, s)
		}
		if n == 0 {
			n = min(len(src), v.wireStride-at)
			v.placePart(src[:n], block, at)
			s.add(src[:n])
		}
		v.arrived.add(off, off+n, v.length)
		if !v.deferred && !v.sig.Wire {
			v.settleArrived()
		}
		src, off = src[n:], off+n
	}
}

// turnInbound forgets what Gather may have counted, and finds the tuples a home.
func (v *View) turnInbound() {
	v.inbound, v.settled, v.result = true, 0, pi.Result{}
	if v.sig.Memory == pi.DataOnly {
		n := v.length / v.wireStride * pi.TupleLen
		v.side = slices.Grow(v.side[:0], n)[:n]
		v.tuples.add(v.side)
	}
}

// placeBlocks places as many whole blocks as one pass can, and returns their
// wire bytes.
func (v *View) placeBlocks(src []byte, block int, s *summer) int {
	data, tuples, n := v.contiguous(block, len(src)/v.wireStride)
	if n == 0 {
		return 0
	}
	if src = src[:n*v.wireStride]; s.on && v.sig.Wire {
		sum, escaped, ok := v.runOf(block, n, src, data, tuples).Receive(s.sum)
		if s.sum = sum; !v.deferred {
			v.countRun(escaped, ok)
		}
		return len(src)
	}
	p := v.sig.Advance(block)
	if v.deferred {
		p.Check = 0
	}
	layout := v.sig.Memory
	if layout == pi.DataOnly {
		layout = pi.Separate // into side
	}
	res := pi.Copy(p, pi.Buffer{Layout: layout, Data: data, Tuples: tuples},
		pi.Buffer{Layout: v.wireLayout(), Data: src})
	s.add(src)
	if !v.deferred {
		v.count(res, n)
	}
	return n * v.wireStride
}

// placePart places bytes of one block, from byte at of its wire form. In order,
// it checks the block on a copy that nobody else can change.
func (v *View) placePart(src []byte, block, at int) {
	data, tuple, tupleAt := v.split(src, at)
	v.mem.write(data, block*v.memStride+at)
	v.storeTuple(block, tuple, tupleAt)
	if v.deferred || !v.sig.Wire {
		return
	}
	if len(src) < v.wireStride {
		v.cut = append(slices.Grow(v.cut[:at], v.wireStride-at), src...)
		src = v.cut
	}
	if len(src) == v.wireStride {
		v.count(pi.Verify(v.sig.Advance(block), src[:v.sig.BlockSize], src[v.sig.BlockSize:]), 1)
	}
}

// settleArrived settles, from memory, the whole blocks below the first hole.
func (v *View) settleArrived() {
	for (v.settled+1)*v.wireStride <= v.arrived.filled {
		if v.sig.Wire {
			v.count(v.verify(v.settled), 1)
			continue
		}
		var t [pi.TupleLen]byte
		v.generate(v.settled, &t)
		v.storeTuple(v.settled, t[:], 0)
		v.settled++
	}
}
