// Package pi makes and checks T10 protection information: the 8-byte tuple of
// guard, application tag and reference tag that goes with each logical block.
//
// Its functions work on a run of whole blocks, do no I/O, allocate nothing and
// may be called from any goroutine. The source gives the length of the run, and
// every other buffer must have room for it. They panic, before they write
// anything, if that is not so or if [Params.Validate] fails. Buffers must not
// overlap.
//
// A mismatch does not stop a run: every block is copied and counted, and the
// [Result] names the first bad one. Within a block the guard is checked first,
// then the application tag, then the reference tag. If Params.Check is 0,
// nothing is checked and nothing is counted.
package pi

import "github.com/iserctl/iserctl/internal/wire/crc"

// batch is how many guards are computed before their tuples are handled.
const batch = 64

// Guard returns the CRC that a tuple's guard field holds for b.
func Guard(b []byte) uint16 { return crc.Guard(b) }

// Generate writes a tuple to tuples for each block of data.
func Generate(p Params, data, tuples []byte) {
	n := (&Buffer{Separate, data, tuples}).mustCount(&p)
	var guards [batch]uint16
	for i := 0; i < n; i += batch {
		g := guards[:min(batch, n-i)]
		crc.Blocks(g, p.BlockSize, data[i*p.BlockSize:], p.BlockSize)
		p.stamp(column{tuples, TupleLen}, i, g)
	}
}

// Verify checks each block of data against its tuple in tuples.
func Verify(p Params, data, tuples []byte) Result {
	n := (&Buffer{Separate, data, tuples}).mustCount(&p)
	var res Result
	var guards [batch]uint16
	for i := 0; i < n; i += batch {
		g := guards[:min(batch, n-i)]
		if p.Check&FieldGuard != 0 {
			crc.Blocks(g, p.BlockSize, data[i*p.BlockSize:], p.BlockSize)
		}
		p.check(&res, column{tuples, TupleLen}, i, g)
	}
	return res
}

// Insert copies the blocks of data to wire, with a new tuple behind each.
func Insert(p Params, wire, data []byte) {
	Copy(p, Buffer{Layout: Interleaved, Data: wire}, Buffer{Data: data})
}

// Strip copies the blocks of wire to data, and checks and drops their tuples.
func Strip(p Params, data, wire []byte) Result {
	return Copy(p, Buffer{Data: data}, Buffer{Layout: Interleaved, Data: wire})
}

// Copy copies the blocks of src to dst, and computes their guards in the same
// pass. If src has tuples they are checked, and dst gets them as they are, good
// or bad. If only dst has tuples they are generated.
func Copy(p Params, dst, src Buffer) Result {
	n := src.mustCount(&p)
	dst.mustHold(&p, n)
	to, from := dst.data(&p), src.data(&p)
	checks := src.Layout != DataOnly
	stamps := !checks && dst.Layout != DataOnly
	guarded := stamps || checks && p.Check&FieldGuard != 0

	var res Result
	var guards [batch]uint16
	for i := 0; i < n; i += batch {
		g := guards[:min(batch, n-i)]
		if guarded {
			crc.CopyBlocks(g, p.BlockSize, to.from(i), to.stride, from.from(i), from.stride)
		} else {
			for j := range g {
				copy(to.from(i+j), from.from(i + j)[:p.BlockSize])
			}
		}
		switch {
		case stamps:
			p.stamp(dst.tuples(&p), i, g)
		case checks:
			p.check(&res, src.tuples(&p), i, g)
			if dst.Layout != DataOnly {
				copyTuples(dst.tuples(&p), src.tuples(&p), i, len(g))
			}
		}
	}
	return res
}
