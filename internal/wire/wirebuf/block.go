package wirebuf

import "github.com/iserctl/iserctl/pi"

// maxBlockSize is the largest size that pi.Params.Validate accepts.
const maxBlockSize = 4096

// count settles the next n blocks, whose checks gave res.
func (v *View) count(res pi.Result, n int) {
	if v.result.OK() && !res.OK() {
		v.result.First = res.First
		v.result.First.Block += v.settled
	}
	v.result.Verified += res.Verified
	v.result.Escaped += res.Escaped
	v.settled += n
}

// contiguous returns the memory of up to limit blocks from block on, and their
// number. It stops at the first block or tuple that straddles two elements.
func (v *View) contiguous(block, limit int) (data, tuples []byte, n int) {
	data, n = v.mem.from(block*v.memStride), limit
	if len(data) < n*v.memStride {
		n = len(data) / v.memStride
	}
	if v.tuples.size > 0 {
		tuples = v.tuples.from(block * pi.TupleLen)
		n = min(n, len(tuples)/pi.TupleLen)
	}
	return data[:n*v.memStride], tuples, n
}

func (v *View) wireLayout() pi.Layout {
	if v.sig.Wire {
		return pi.Interleaved
	}
	return pi.DataOnly
}

// split divides b, which lies from byte at of one block's wire form, into its
// data and the part of the tuple that starts at byte tupleAt.
func (v *View) split(b []byte, at int) (data, tuple []byte, tupleAt int) {
	left := v.sig.BlockSize - at
	if left < 0 {
		return nil, b, -left
	}
	n := min(left, len(b))
	return b[:n], b[n:], 0
}

func (v *View) loadTuple(block int, t *[pi.TupleLen]byte) {
	if v.sig.Memory == pi.Interleaved {
		v.mem.read(t[:], block*v.memStride+v.sig.BlockSize)
		return
	}
	v.tuples.read(t[:], block*pi.TupleLen)
}

// storeTuple writes b to a block's tuple, from its byte at.
func (v *View) storeTuple(block int, b []byte, at int) {
	if v.sig.Memory == pi.Interleaved {
		v.mem.write(b, block*v.memStride+v.sig.BlockSize+at)
		return
	}
	v.tuples.write(b, block*pi.TupleLen+at)
}

// verify checks one block in memory against its stored tuple.
func (v *View) verify(block int) pi.Result {
	var t [pi.TupleLen]byte
	v.loadTuple(block, &t)
	if data := v.mem.from(block * v.memStride); len(data) >= v.sig.BlockSize {
		return pi.Verify(v.sig.Advance(block), data[:v.sig.BlockSize], t[:])
	}
	var joined [maxBlockSize]byte
	return pi.Verify(v.sig.Advance(block), v.join(block, &joined), t[:])
}

// generate makes the tuple of one block in memory.
func (v *View) generate(block int, t *[pi.TupleLen]byte) {
	if data := v.mem.from(block * v.memStride); len(data) >= v.sig.BlockSize {
		pi.Generate(v.sig.Advance(block), data[:v.sig.BlockSize], t[:])
		return
	}
	var joined [maxBlockSize]byte
	pi.Generate(v.sig.Advance(block), v.join(block, &joined), t[:])
}

// join returns the data of a block that straddles elements, copied to buf.
func (v *View) join(block int, buf *[maxBlockSize]byte) []byte {
	data := buf[:v.sig.BlockSize]
	v.mem.read(data, block*v.memStride)
	return data
}
