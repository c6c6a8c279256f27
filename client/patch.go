package client

import (
	"context"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/pi"
)

// patch writes p, which fills the step's first block, its last or both only in part.
// Those are read first, and checked: new tuples must not vouch for damaged bytes.
func (s *step) patch(ctx context.Context, p []byte, off int64) error {
	size := s.disk.blockSize
	first, last := int64(0), (s.end-s.off)/size-1
	partial := make([]int64, 0, 2) // as indexes among the step's blocks
	if off > s.off {
		partial = append(partial, first)
	}
	if off+int64(len(p)) < s.end && (last > first || len(partial) == 0) {
		partial = append(partial, last)
	}

	params := s.disk.PIParams(s.off)
	protected := params.Type != pi.None
	kept := make(map[int64]pi.Tuple, 2)
	for _, i := range partial {
		data, tuple := s.buf.block(i, size)
		r := block.Request{Op: block.OpRead, Off: s.off + i*size, Size: size, Buf: data}
		if protected {
			r.PI.Tuples = s.list(tuple)
		}
		if err := s.do(ctx, r); err != nil {
			return err
		}
		// The tags of a block that was never written are an escape, and would leave it unchecked.
		if protected && pi.Verify(params.Advance(int(i)), data, tuple).Escaped == 0 {
			kept[i] = pi.DecodeTuple(tuple)
		}
	}

	copy(s.buf.data[off-s.off:], p)
	r := s.whole(block.OpWrite, s.buf.data)
	if len(kept) == 0 {
		return s.do(ctx, r)
	}
	pi.Generate(params, r.Buf, s.buf.tuples)
	for i, old := range kept {
		_, tuple := s.buf.block(i, size)
		old.Guard = pi.DecodeTuple(tuple).Guard
		old.Encode(tuple)
	}
	r.PI.Tuples = s.list(s.buf.tuples)
	return s.do(ctx, r)
}

// block returns the data and the tuple at index i.
func (b *buffer) block(i, blockSize int64) (data, tuple []byte) {
	return b.data[i*blockSize:][:blockSize], b.tuples[i*pi.TupleLen:][:pi.TupleLen]
}
