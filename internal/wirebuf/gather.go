package wirebuf

import "github.com/iserctl/iserctl/pi"

// Gather fills dst with the wire bytes [off, off+len(dst)), which the caller
// has checked against Len. Stored tuples go out as they are, even bad ones.
func (v *View) Gather(dst []byte, off int) {
	v.mustContain(off, len(dst))
	if v.wireStride == 0 {
		v.mem.read(dst, off)
		return
	}
	for len(dst) > 0 {
		block, at := off/v.wireStride, off%v.wireStride
		n := 0
		if at == 0 {
			n = v.gatherBlocks(dst, block)
		}
		if n == 0 {
			n = min(len(dst), v.wireStride-at)
			v.gatherPart(dst[:n], block, at)
		}
		dst, off = dst[n:], off+n
	}
}

// gatherBlocks gathers as many whole blocks as one pass can, and returns their
// wire bytes.
func (v *View) gatherBlocks(dst []byte, block int) int {
	n := len(dst) / v.wireStride
	p := v.sig.Advance(block)
	counted := block < v.settled
	if counted {
		n, p.Check = min(n, v.settled-block), 0
	}
	mem, n := v.contiguous(block, n)
	if n == 0 {
		return 0
	}
	v.checkStored(block)
	res := pi.Copy(p, v.onWire(dst), mem)
	if !counted && v.sig.Memory != pi.DataOnly {
		v.record(res, n)
	}
	return n * v.wireStride
}

// gatherPart gathers bytes of one block, from byte at of its wire form.
func (v *View) gatherPart(dst []byte, block, at int) {
	v.checkStored(block + 1)
	data, tuple, tupleAt := v.split(dst, at)
	v.mem.read(data, block*v.memStride+at)
	if len(tuple) == 0 {
		return
	}
	var t [pi.TupleLen]byte
	if v.sig.Memory == pi.DataOnly {
		v.generate(block, &t)
	} else {
		v.loadTuple(block, &t)
	}
	copy(tuple, t[tupleAt:])
}

// checkStored checks the unsettled blocks below end, if memory has tuples.
func (v *View) checkStored(end int) {
	for v.sig.Memory != pi.DataOnly && v.settled < end {
		v.record(v.verify(v.settled), 1)
	}
}
