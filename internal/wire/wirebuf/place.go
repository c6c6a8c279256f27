package wirebuf

import (
	"slices"

	"github.com/iserctl/iserctl/pi"
)

// Place stores src as the wire bytes [off, off+len(src)), which the caller has
// checked against Len.
func (v *View) Place(src []byte, off int) {
	v.mustContain(off, len(src))
	if len(src) == 0 {
		return
	}
	if v.wireStride == 0 {
		v.mem.write(src, off)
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
			n = v.placeBlocks(src, block)
		}
		if n == 0 {
			n = min(len(src), v.wireStride-at)
			v.placePart(src[:n], block, at)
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
func (v *View) placeBlocks(src []byte, block int) int {
	data, tuples, n := v.contiguous(block, len(src)/v.wireStride)
	if n == 0 {
		return 0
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
		pi.Buffer{Layout: v.wireLayout(), Data: src[:n*v.wireStride]})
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
