package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
)

const (
	poly = 0x18BB7
	// scale moves each product up, so that the high word of a sum is the part to
	// be reduced and the top of the low word is the part that stays.
	scale = 48
)

type constants struct {
	swap    Mem // reverses the bytes of each 16-byte lane
	barrett Mem // x^80/P and P, each without its top term, in each lane
	joins   Mem // take the first two streams of a CRC32C to the end of their chunk
	weights Mem // a row for the tail of each chunk of the largest block
}

func declareConstants() constants {
	var c constants
	c.swap = lanes("swap", 0x08090A0B0C0D0E0F, 0x0001020304050607)
	quotient, _ := divide(80)
	c.barrett = lanes("barrett", quotient, poly&0xFFFF<<scale)

	c.joins = table("joins", skip(chunk-streams[1]), skip(chunk-streams[2]))

	var words []uint64
	for start := 0; start < maxBlock; start += chunk {
		for lane := start + head + middle; lane < start+chunk; lane += 16 {
			// The CRC is of the message times x^16.
			bitsAfter := 8*(maxBlock-lane-16) + 16
			_, low := divide(bitsAfter)
			_, high := divide(bitsAfter + 64)
			words = append(words, low<<scale, high<<scale)
		}
	}
	c.weights = table("weights", words...)
	return c
}

// castagnoli is the generator of the CRC32C, reflected and without its top term.
const castagnoli = 0x82F63B78

// skip returns the factor that takes a CRC32C past n bytes, if the product goes
// through the CRC32 instruction in place of the last 8 of them.
func skip(n int) uint64 {
	r := uint64(1) << 31
	for range 8*n - 33 {
		r = r>>1 ^ r&1*castagnoli
	}
	return r
}

// divide returns the low 64 bits of the quotient of x^n by P, and the remainder.
func divide(n int) (quotient, remainder uint64) {
	remainder = 1
	for range n {
		remainder <<= 1
		bit := remainder >> 16
		quotient = quotient<<1 | bit
		remainder ^= bit * poly
	}
	return quotient, remainder
}

func lanes(name string, low, high uint64) Mem { return table(name, low, high, low, high) }

func table(name string, words ...uint64) Mem {
	m := GLOBL(name, RODATA|NOPTR)
	for i, w := range words {
		DATA(8*i, U64(w))
	}
	return m
}
