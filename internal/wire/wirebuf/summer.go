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

// move is pi.Copy between n blocks of mem and a wire with tuples, out to the wire or in from it.
func (s *summer) move(out bool, p *pi.Params, wire []byte, mem pi.Buffer, n int) pi.Result {
	size, stride := p.BlockSize, p.BlockSize+pi.TupleLen
	r := crc.Run{
		Blocks: n, Size: size, Wire: wire, Data: mem.Data, DataStride: size,
		AppTag: p.AppTag, RefTag: p.RefTag, Step: p.Advance(1).RefTag - p.RefTag,
	}
	switch mem.Layout {
	case pi.DataOnly:
	case pi.Interleaved:
		r.DataStride, r.Tuples, r.TupleStride = stride, mem.Data[size:], stride
	case pi.Separate:
		r.Tuples, r.TupleStride = mem.Tuples, pi.TupleLen
	}
	var appMask uint16
	if p.Check&pi.FieldAppTag != 0 {
		appMask = p.AppMask
	}
	r.Compared, r.Escape = crc.Masks(p.Check&pi.FieldGuard != 0, appMask, p.Check&pi.FieldRefTag != 0, p.Type == pi.Type3)
	var (
		escaped int
		ok      bool
	)
	if out {
		s.sum, escaped, ok = r.Send(s.sum)
	} else {
		s.sum, escaped, ok = r.Receive(s.sum)
	}
	switch {
	case p.Check == 0 || mem.Layout == pi.DataOnly:
		return pi.Result{}
	case ok:
		return pi.Result{Verified: n - escaped, Escaped: escaped}
	}
	return explain(p, wire)
}

// explain checks the blocks of a wire one by one, to name the first that is bad.
func explain(p *pi.Params, wire []byte) pi.Result {
	var res pi.Result
	for i := 0; len(wire) > 0; i++ {
		merge(&res, pi.Verify(p.Advance(i), wire[:p.BlockSize], wire[p.BlockSize:]), i)
		wire = wire[p.BlockSize+pi.TupleLen:]
	}
	return res
}
