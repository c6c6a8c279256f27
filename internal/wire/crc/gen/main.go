// Gen writes the amd64 kernels of package crc. Run "go generate" there. It is
// a module of its own so that avo is no dependency of iserctl.
//
// A CRC is the remainder of the message, as a polynomial, modulo the generator
// P. Carry-less multiplication is the scarce resource in finding it, and a
// kernel spends it in three steps:
//
//  1. P divides x^124 + x^11 + x^9 + 1, and so also that polynomial's 8th and
//     16th powers, which have the same four terms with exponents 8 and 16 times
//     as large. So the remainder stays the same if a byte is cleared and XORed
//     into the bytes 113, 115 and 124 places further on, or twice as far. Of each
//     512-byte chunk, the long jump clears the head and the short one the middle,
//     which leaves a quarter of it without one multiplication.
//  2. Each 64-bit word of the tail is multiplied by the weight of its place in
//     the block, modulo P, and the products are summed. No product waits for
//     another, and no block for the one before, so the processor keeps several
//     chunks in flight even when a block is only one chunk long.
//  3. A Barrett reduction takes the block's 79-bit sum to 16 bits.
package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

const (
	chunk    = 512
	maxBlock = 8 * chunk

	// The parts of a chunk. What a jump clears must land inside the chunk.
	head   = 224
	middle = 160
	tail   = chunk - head - middle

	line = 64
	// ahead is how far memory is prefetched. The processor's own prefetch stops at each page.
	ahead = 4096
)

// The distances of step 1, in bytes.
var (
	longJump  = []int{226, 230, 248}
	shortJump = []int{113, 115, 124}
)

func main() {
	c := declareConstants()
	for _, m := range []machine{avx2{wide: true}, avx2{}, sse{}} {
		(&kernel{machine: m, constants: c}).emit()
		(&kernel{machine: m, constants: c, copies: true}).emit()
	}
	for _, out := range []bool{true, false} {
		for _, wide := range []bool{true, false} {
			(&pass{kernel: kernel{machine: avx2{wide}, constants: c}, out: out}).emitBlocks()
		}
		(&pass{kernel: kernel{machine: avx2{}, constants: c}, out: out}).emitPlain()
	}
	Generate()
}

// kernel is one function while it is being written.
type kernel struct {
	machine
	constants
	copies bool
	// between, if set, emits a share of other work after each vector.
	between func(step, steps int)

	src, dst, weight reg.Register // pointers that advance by chunks
	byteSwap         vec
	low, high        vec // sums of the products of the low and the high words
}

func (k *kernel) declare() {
	const params = "sums *uint16, n, size int, src *byte, srcStride int"
	if k.copies {
		TEXT("copy"+k.name(), NOSPLIT, "func("+params+", dst *byte, dstStride int)")
		Doc("copy" + k.name() + " is sum" + k.name() + " that also copies the blocks to dst.")
	} else {
		TEXT("sum"+k.name(), NOSPLIT, "func("+params+")")
		Doc("sum" + k.name() + " stores the CRCs of n > 0 blocks. size is a multiple of 512, up to 4096.")
	}
	Pragma("noescape")
}

func (k *kernel) emit() {
	k.declare()
	sums, n, size := Load(Param("sums"), GP64()), Load(Param("n"), GP64()), Load(Param("size"), GP64())
	k.src = Load(Param("src"), GP64())
	srcGap := Load(Param("srcStride"), GP64())
	SUBQ(size, srcGap)
	var dstGap reg.Register
	if k.copies {
		k.dst = Load(Param("dst"), GP64())
		dstGap = Load(Param("dstStride"), GP64())
		SUBQ(size, dstGap)
	}

	first, end := k.rows(size)
	k.beginBlock(first)

	Label("chunk")
	if k.copies {
		k.between = k.prefetch
	}
	k.chunk()
	ADDQ(U32(chunk), k.src)
	if k.copies {
		ADDQ(U32(chunk), k.dst)
	}
	ADDQ(U32(tail), k.weight)
	CMPQ(k.weight, end)
	JNE(LabelRef("chunk"))

	Comment("Reduce the sum.")
	k.xor(k.low, k.high)
	k.reduce(Mem{Base: sums}, k.low, k.load(k.barrett))
	ADDQ(U8(2), sums)
	ADDQ(srcGap, k.src)
	if k.copies {
		ADDQ(dstGap, k.dst)
	}
	DECQ(n)
	JNE(LabelRef("block"))
	k.leave()
	RET()
}

// prefetch asks for a line of each side of a copy, since either may be the cold one.
func (k *kernel) prefetch(step, _ int) {
	if step < chunk/line {
		PREFETCHT0(k.source(ahead + step*line))
		PREFETCHT0(Mem{Base: k.dst, Disp: ahead + step*line})
	}
}

// rows loads the byte order, and returns where a block's weights begin and end. It spends size.
func (k *kernel) rows(size reg.Register) (first, end reg.Register) {
	Comment("A block uses the last rows of weights, one for each of its chunks.")
	first, end = GP64(), GP64()
	LEAQ(k.weights.Offset(maxBlock/chunk*tail), end)
	SHRQ(U8(9), size)
	IMUL3Q(I32(-tail), size, first)
	ADDQ(end, first)
	k.byteSwap = k.load(k.swap)
	return first, end
}

func (k *kernel) beginBlock(first reg.Register) {
	Label("block")
	k.weight = GP64()
	MOVQ(first, k.weight)
	k.low, k.high = k.zero(), k.zero()
}

// chunk emits steps 1 and 2, and the copy, for one chunk.
func (k *kernel) chunk() {
	w := k.width()
	heads, middles := map[int]vec{}, map[int]vec{} // by offset in the chunk
	for at := head; at < chunk; at += w {
		Commentf("Bytes %d to %d.", at, at+w-1)
		if h := at - head; h == 0 || h == head-w || k.copies && h < head {
			heads[h] = k.take(h)
		}
		v := k.take(at)

		// Unaligned loads are the cheapest shifts, but only within the head. A copy
		// loads each byte once, since the source may be a guest's, and change.
		var edges []int
		for _, d := range longJump {
			if from := at - d; !k.copies && from >= 0 && from+w <= head {
				k.xorMem(v, k.source(from))
			} else {
				edges = append(edges, d)
			}
		}
		k.land(v, at, heads, edges)
		k.land(v, at, middles, shortJump)
		if at < head+middle {
			middles[at] = v
		} else {
			k.shuffle(v, k.byteSwap)
			k.weigh(k.low, k.high, v, Mem{Base: k.weight, Disp: at - head - middle})
		}
		if k.between != nil {
			k.between((at-head)/w, (chunk-head)/w)
		}
	}
}

// land XORs into v, the vector at an offset in the chunk, those bytes of part
// that lie the given distances before it.
func (k *kernel) land(v vec, at int, part map[int]vec, distances []int) {
	w := k.width()
	for from := 0; from <= at; from += w {
		var shifts []int
		for _, d := range distances {
			if n := from - (at - d); n > 0 && n < w {
				shifts = append(shifts, n)
			}
		}
		if prev, cur := part[from-w], part[from]; len(shifts) > 0 && (prev != nil || cur != nil) {
			k.xorShifted(v, prev, cur, shifts)
		}
	}
}

// take loads the vector at an offset in the chunk, and copies it if need be.
func (k *kernel) take(at int) vec {
	v := k.load(k.source(at))
	if k.copies {
		k.store(Mem{Base: k.dst, Disp: at}, v)
	}
	return v
}

func (k *kernel) source(at int) Mem { return Mem{Base: k.src, Disp: at} }
