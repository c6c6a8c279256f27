package crc

import (
	"encoding/binary"
	"hash/crc32"
)

// The functions of this file copy between memory and a buffer of the wire, and continue
// the wire's CRC32C. The memory may change at any moment: all sums are taken from the
// wire's side, so they fit the bytes that are sent, or that were received.

const (
	tupleLen = 8
	// piece is how much goes through one pass before the next, where they are not
	// fused. It stays in the first-level cache.
	piece = 2 * maxBlock
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Update continues the CRC32C sum over b. A sum starts at 0.
func Update(sum uint32, b []byte) uint32 { return crc32.Update(sum, castagnoli, b) }

// Send copies mem to wire, which is as long, and continues the CRC32C sum over it.
func Send(sum uint32, wire, mem []byte) uint32 { return best.plain(true, sum, wire, mem) }

// Receive copies wire to mem, which is as long, and continues the CRC32C sum over it.
func Receive(sum uint32, mem, wire []byte) uint32 { return best.plain(false, sum, wire, mem) }

func (k kernel) plain(out bool, sum uint32, wire, mem []byte) uint32 {
	if len(wire) != len(mem) {
		panic("crc: the two sides differ in length")
	}
	if n := len(wire) / chunk; n > 0 && k.fuses() {
		dst, src := towards(out, wire, mem)
		raceRead(src, n, chunk, chunk)
		raceWrite(dst, n, chunk, chunk)
		sum = k.plainVector(out, sum, &wire[0], &mem[0], n)
		wire, mem = wire[n*chunk:], mem[n*chunk:]
	}
	for len(wire) > 0 {
		n := min(len(wire), piece)
		copy(towards(out, wire[:n], mem))
		sum = Update(sum, wire[:n])
		wire, mem = wire[n:], mem[n:]
	}
	return sum
}

// towards puts the two sides of a copy in order.
func towards[T any](out bool, wire, mem T) (dst, src T) {
	if out {
		return wire, mem
	}
	return mem, wire
}

// Run is blocks in memory, and their form on the wire, where a tuple follows each.
type Run struct {
	Blocks, Size int // Size is a multiple of 512, up to 4096
	Wire         []byte
	Data         []byte
	DataStride   int
	Tuples       []byte // if there are none, Send makes them
	TupleStride  int

	// The tags of the first block, and what the reference tag gains with each.
	AppTag       uint16
	RefTag, Step uint32
	// Bits of a tuple as a big-endian word, as Masks returns them.
	Compared, Escape uint64
}

// Masks returns the bits of a tuple, as a big-endian word, that a check compares, and
// those that turn the check off if all are set. Only type 3 has an opaque reference tag.
func Masks(guard bool, appMask uint16, ref, opaqueRef bool) (compared, escape uint64) {
	const guardBits, appBits, refBits = 0xFFFF << 48, 0xFFFF << 32, 0xFFFFFFFF
	compared, escape = uint64(appMask)<<32, appBits
	if guard {
		compared |= guardBits
	}
	if opaqueRef {
		escape |= refBits
	} else if ref {
		compared |= refBits
	}
	return compared, escape
}

// Send fills the wire from memory, and continues the CRC32C sum over it. Of the tuples
// that it did not make, it returns how many escape the check, and whether all others pass.
func (r *Run) Send(sum uint32) (newSum uint32, escaped int, ok bool) { return best.run(true, sum, r) }

// Receive is Send in the other direction.
func (r *Run) Receive(sum uint32) (newSum uint32, escaped int, ok bool) {
	return best.run(false, sum, r)
}

func (k kernel) run(out bool, sum uint32, r *Run) (newSum uint32, escaped int, ok bool) {
	n, stride := r.Blocks, r.Size+tupleLen
	if n <= 0 {
		return sum, 0, true
	}
	mustHold(r.Data, n, r.Size, r.DataStride)
	stored := !out || len(r.Tuples) > 0
	if len(r.Wire) < n*stride ||
		stored && (r.TupleStride < tupleLen || r.TupleStride > 2*maxBlock || len(r.Tuples) < (n-1)*r.TupleStride+tupleLen) {
		panic("crc: tuples out of range")
	}
	if !k.fuses() {
		return k.runInPieces(out, sum, r)
	}
	toWire, toMem := raceRead, raceWrite
	if out {
		toWire, toMem = raceWrite, raceRead
	}
	toWire(r.Wire, n, r.Size, stride)
	toWire(r.Wire[r.Size:], n, tupleLen, stride)
	toMem(r.Data, n, r.Size, r.DataStride)
	var tuples *byte
	if stored {
		toMem(r.Tuples, n, tupleLen, r.TupleStride)
		tuples = &r.Tuples[0]
	}
	sum, escaped, wrong := k.runVector(out, sum, r, tuples)
	return sum, escaped, wrong == 0
}

func (k kernel) runInPieces(out bool, sum uint32, r *Run) (newSum uint32, escaped int, ok bool) {
	var (
		room  [piece / chunk]uint16
		wrong uint64
	)
	stride, ref := r.Size+tupleLen, r.RefTag
	for first := 0; first < r.Blocks; first += piece / r.Size {
		guards := room[:min(piece/r.Size, r.Blocks-first)]
		wire := r.Wire[first*stride:][:len(guards)*stride]
		dst, src := towards(out, wire, r.Data[first*r.DataStride:])
		dstStride, srcStride := towards(out, stride, r.DataStride)
		k.copyBlocks(guards, r.Size, dst, dstStride, src, srcStride)
		for i, guard := range guards {
			tuple, want := wire[i*stride+r.Size:][:tupleLen], uint64(guard)<<48|uint64(r.AppTag)<<32|uint64(ref)
			ref += r.Step
			if len(r.Tuples) == 0 {
				binary.BigEndian.PutUint64(tuple, want)
				continue
			}
			copy(towards(out, tuple, r.Tuples[(first+i)*r.TupleStride:]))
			if got := binary.BigEndian.Uint64(tuple); got&r.Escape == r.Escape {
				escaped++
			} else {
				wrong |= (got ^ want) & r.Compared
			}
		}
		sum = Update(sum, wire)
	}
	return sum, escaped, wrong == 0
}
