package pi

import (
	"encoding/binary"
	"fmt"
)

// Buffer is a run of blocks in memory, in any layout.
type Buffer struct {
	Layout Layout
	Data   []byte // the blocks, with their tuples if the layout is Interleaved
	Tuples []byte // the tuples if the layout is Separate
}

// column is a series of blocks, or of tuples, at a fixed distance.
type column struct {
	bytes  []byte
	stride int
}

// from returns the bytes from the start of item i.
func (c column) from(i int) []byte { return c.bytes[i*c.stride:] }

// tupleAt returns the tuple at a byte offset. A fixed capacity spares the
// compiler some arithmetic for each block.
func (c column) tupleAt(off int) []byte { return c.bytes[off : off+TupleLen : off+TupleLen] }

// data returns the blocks of b.
func (b *Buffer) data(p *Params) column {
	if b.Layout == Interleaved {
		return column{b.Data, p.BlockSize + TupleLen}
	}
	return column{b.Data, p.BlockSize}
}

// tuples returns the tuples of b, which has some.
func (b *Buffer) tuples(p *Params) column {
	if b.Layout == Interleaved {
		return column{b.Data[p.BlockSize:], p.BlockSize + TupleLen}
	}
	return column{b.Tuples, TupleLen}
}

// mustCount returns the length of a source in blocks.
func (b *Buffer) mustCount(p *Params) int {
	if err := p.Validate(); err != nil {
		panic("pi: " + err.Error())
	}
	stride := b.data(p).stride
	n := len(b.Data) / stride
	if n*stride != len(b.Data) {
		panic(fmt.Sprintf("pi: %d bytes are not whole blocks of %d", len(b.Data), stride))
	}
	b.mustHold(p, n)
	return n
}

func (b *Buffer) mustHold(p *Params, n int) {
	switch stride := b.data(p).stride; {
	case b.Layout > Separate:
		panic(fmt.Sprintf("pi: unknown layout %d", b.Layout))
	case len(b.Data) < n*stride:
		panic(fmt.Sprintf("pi: %d bytes cannot hold %d blocks of %d", len(b.Data), n, stride))
	case b.Layout == Separate && len(b.Tuples) < n*TupleLen:
		panic(fmt.Sprintf("pi: %d bytes cannot hold %d tuples", len(b.Tuples), n))
	}
}

// copyTuples copies the tuples of n blocks, starting with block first.
func copyTuples(dst, src column, first, n int) {
	to, from := first*dst.stride, first*src.stride
	for range n {
		binary.NativeEndian.PutUint64(dst.tupleAt(to), binary.NativeEndian.Uint64(src.tupleAt(from)))
		to += dst.stride
		from += src.stride
	}
}
