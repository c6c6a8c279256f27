package pi

import "fmt"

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

// run is a Buffer of a known, sufficient size, with its layout resolved.
type run struct{ data, tuples column }

// open points r at a source, and returns its length in blocks.
func (r *run) open(p *Params, b *Buffer) int {
	if err := p.Validate(); err != nil {
		panic("pi: " + err.Error())
	}
	stride := b.stride(p)
	n := len(b.Data) / stride
	if n*stride != len(b.Data) {
		panic(fmt.Sprintf("pi: %d bytes are not whole blocks of %d", len(b.Data), stride))
	}
	r.fit(p, b, n)
	return n
}

// fit points r at the first n blocks of b.
func (r *run) fit(p *Params, b *Buffer, n int) {
	stride := b.stride(p)
	if len(b.Data) < n*stride {
		panic(fmt.Sprintf("pi: %d bytes cannot hold %d blocks of %d", len(b.Data), n, stride))
	}
	r.data = column{b.Data, stride}
	switch b.Layout {
	case DataOnly:
	case Interleaved:
		if n > 0 {
			r.tuples = column{b.Data[p.BlockSize:], stride}
		}
	case Separate:
		if len(b.Tuples) < n*TupleLen {
			panic(fmt.Sprintf("pi: %d bytes cannot hold %d tuples", len(b.Tuples), n))
		}
		r.tuples = column{b.Tuples, TupleLen}
	default:
		panic(fmt.Sprintf("pi: unknown layout %d", b.Layout))
	}
}

func (b *Buffer) stride(p *Params) int {
	if b.Layout == Interleaved {
		return p.BlockSize + TupleLen
	}
	return p.BlockSize
}

// copyTuples copies the tuples of n blocks, starting with block first.
func copyTuples(dst, src column, first, n int) {
	for i := first; i < first+n; i++ {
		*(*[TupleLen]byte)(dst.from(i)) = [TupleLen]byte(src.from(i))
	}
}
