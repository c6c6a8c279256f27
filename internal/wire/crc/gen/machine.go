package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

type vec = reg.VecVirtual

// machine is an instruction set. A method that returns a vector leaves its
// arguments alone, and any other changes its first.
type machine interface {
	name() string
	width() int // of a vector, in bytes
	zero() vec
	load(m Mem) vec
	store(m Mem, v vec)
	xor(v, with vec)
	xorMem(v vec, with Mem)
	shuffle(v, order vec)
	// weigh adds to low and high the products of v's low and high words with those of weights.
	weigh(low, high, v vec, weights Mem)
	// xorShifted XORs into v, for each 0 < n < width, the last n bytes of prev
	// followed by the first bytes of cur. One of the two may be nil, for zeros.
	xorShifted(v, prev, cur vec, shifts []int)
	// reduce puts the CRC that the lanes of sum add up to in memory or a register. The
	// high word plus the top of its product with barrett's low word is the quotient,
	// and adding the quotient times P leaves the remainder.
	reduce(to Op, sum, barrett vec)
	leave()
}

// sse needs PCLMULQDQ and SSE4.1. It does without AVX, which the Atom-class
// processors of many storage servers lack.
type sse struct{}

func (sse) name() string          { return "SSE" }
func (sse) width() int            { return 16 }
func (sse) store(m Mem, v vec)    { MOVOU(v, m) }
func (sse) xor(v, with vec)       { PXOR(with, v) }
func (s sse) xorMem(v vec, m Mem) { PXOR(s.load(m), v) }
func (sse) shuffle(v, order vec)  { PSHUFB(order, v) }
func (sse) leave()                {}

func (sse) zero() vec {
	v := XMM()
	PXOR(v, v)
	return v
}

func (sse) load(m Mem) vec {
	v := XMM()
	MOVOU(m, v)
	return v
}

func (s sse) weigh(low, high, v vec, weights Mem) {
	w := s.load(weights)
	PXOR(s.clmul(0x00, v, w), low)
	PXOR(s.clmul(0x11, v, w), high)
}

// clmul multiplies the words of a and b that bits 0 and 4 of words select.
func (sse) clmul(words uint8, a, b vec) vec {
	v := XMM()
	MOVO(a, v)
	PCLMULQDQ(U8(words), b, v)
	return v
}

func (sse) xorShifted(v, prev, cur vec, shifts []int) {
	for _, n := range shifts {
		x := XMM()
		switch {
		case prev == nil:
			MOVO(cur, x)
			PSLLDQ(U8(n), x)
		case cur == nil:
			MOVO(prev, x)
			PSRLDQ(U8(16-n), x)
		default:
			MOVO(cur, x)
			PALIGNR(U8(16-n), prev, x)
		}
		PXOR(x, v)
	}
}

func (s sse) reduce(to Op, sum, barrett vec) {
	v := s.clmul(0x01, sum, barrett)
	PXOR(sum, v)
	PCLMULQDQ(U8(0x11), barrett, v)
	PXOR(sum, v)
	PEXTRW(U8(3), v, to)
}

// avx2 needs PCLMULQDQ and AVX2, and VPCLMULQDQ if it multiplies wide, on 256 bits.
type avx2 struct{ wide bool }

func (a avx2) name() string {
	if a.wide {
		return "Wide"
	}
	return "AVX2"
}

func (avx2) width() int           { return 32 }
func (avx2) store(m Mem, v vec)   { VMOVDQU(v, m) }
func (avx2) xor(v, with vec)      { VPXOR(with, v, v) }
func (avx2) xorMem(v vec, m Mem)  { VPXOR(m, v, v) }
func (avx2) shuffle(v, order vec) { VPSHUFB(order, v, v) }
func (avx2) leave()               { VZEROUPPER() }

func (avx2) zero() vec {
	v := YMM()
	VPXOR(v, v, v)
	return v
}

func (avx2) load(m Mem) vec {
	v := YMM()
	VMOVDQU(m, v)
	return v
}

func (a avx2) weigh(low, high, v vec, weights Mem) {
	if a.wide {
		w, x, y := a.load(weights), YMM(), YMM()
		VPCLMULQDQ(U8(0x00), w, v, x)
		VPXOR(x, low, low)
		VPCLMULQDQ(U8(0x11), w, v, y)
		VPXOR(y, high, high)
		return
	}
	upper := XMM()
	VEXTRACTI128(U8(1), v, upper)
	for i, lane := range []reg.Register{v.AsX(), upper} {
		w, x, y := XMM(), XMM(), XMM()
		VMOVDQU(weights.Offset(16*i), w)
		VPCLMULQDQ(U8(0x00), w, lane, x)
		VPXOR(x, low.AsX(), low.AsX())
		VPCLMULQDQ(U8(0x11), w, lane, y)
		VPXOR(y, high.AsX(), high.AsX())
	}
}

func (avx2) xorShifted(v, prev, cur vec, shifts []int) {
	// Byte shifts stay within a lane, so they start from the shift by 16.
	by16 := YMM()
	switch {
	case prev == nil:
		VPERM2I128(U8(0x08), cur, cur, by16)
	case cur == nil:
		VEXTRACTI128(U8(1), prev, by16.AsX()) // clears the high lane
	default:
		VPERM2I128(U8(0x21), cur, prev, by16)
	}
	for _, n := range shifts {
		x := YMM()
		switch {
		case n < 16 && cur == nil:
			VPSRLDQ(U8(16-n), by16, x)
		case n < 16:
			VPALIGNR(U8(16-n), by16, cur, x)
		case prev == nil:
			VPSLLDQ(U8(n-16), by16, x)
		default:
			VPALIGNR(U8(32-n), prev, by16, x)
		}
		VPXOR(x, v, v)
	}
}

func (a avx2) reduce(to Op, sum, barrett vec) {
	s, v := sum.AsX(), XMM()
	if a.wide {
		VEXTRACTI128(U8(1), sum, v)
		VPXOR(v, s, s)
	}
	VPCLMULQDQ(U8(0x01), barrett.AsX(), s, v)
	VPXOR(s, v, v)
	VPCLMULQDQ(U8(0x11), barrett.AsX(), v, v)
	VPXOR(s, v, v)
	VPEXTRW(U8(3), v, to)
}
