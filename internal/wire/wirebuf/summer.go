package wirebuf

import (
	"github.com/iserctl/iserctl/internal/wire/crc"
	"github.com/iserctl/iserctl/pi"
)

// summer takes the CRC32C of the wire bytes that one call moves, if it is on.
type summer struct {
	on  bool
	sum uint32
}

// add sums wire bytes that something else has moved.
func (s *summer) add(wire []byte) {
	if s.on && len(wire) > 0 {
		s.sum = crc.Update(s.sum, wire)
	}
}

func (s *summer) read(dst []byte, mem *scatter, off int) {
	if !s.on {
		mem.read(dst, off)
		return
	}
	for len(dst) > 0 {
		b := mem.from(off)
		n := min(len(b), len(dst))
		s.sum = crc.Send(s.sum, dst[:n], b[:n])
		dst, off = dst[n:], off+n
	}
}

func (s *summer) write(mem *scatter, src []byte, off int) {
	if !s.on {
		mem.write(src, off)
		return
	}
	for len(src) > 0 {
		b := mem.from(off)
		n := min(len(b), len(src))
		s.sum = crc.Receive(s.sum, b[:n], src[:n])
		src, off = src[n:], off+n
	}
}

// planRuns sets what all runs of this use have in common. A guest's memory makes a run of each page.
func (v *View) planRuns() {
	p, r := &v.sig.Params, &v.run
	r.Size, r.DataStride, r.TupleStride, r.AppTag, r.Step = p.BlockSize, v.memStride, pi.TupleLen, p.AppTag, 1
	if v.sig.Memory == pi.Interleaved {
		r.TupleStride = v.memStride
	}
	if p.Type == pi.Type3 {
		r.Step = 0
	}
	var appMask uint16
	if p.Check&pi.FieldAppTag != 0 {
		appMask = p.AppMask
	}
	r.Compared, r.Escape = crc.Masks(p.Check&pi.FieldGuard != 0, appMask, p.Check&pi.FieldRefTag != 0, p.Type == pi.Type3)
}

// runOf returns the n blocks from block on, between their wire form and what contiguous found.
func (v *View) runOf(block, n int, wire, data, tuples []byte) *crc.Run {
	r := &v.run
	if v.sig.Memory == pi.Interleaved {
		tuples = data[r.Size:]
	}
	r.Blocks, r.RefTag, r.Wire, r.Data, r.Tuples = n, v.sig.RefTag+uint32(block)*r.Step, wire, data, tuples
	return r
}

// countRun settles the blocks of the run that was moved last.
func (v *View) countRun(escaped int, ok bool) {
	r := &v.run
	switch {
	case v.sig.Check == 0:
		v.settled += r.Blocks
	case ok:
		v.result.Verified += r.Blocks - escaped
		v.result.Escaped += escaped
		v.settled += r.Blocks
	default: // one by one, to name the first that is bad
		for i := range r.Blocks {
			b := r.Wire[i*v.wireStride:]
			v.count(pi.Verify(v.sig.Advance(v.settled), b[:r.Size], b[r.Size:]), 1)
		}
	}
}
