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
	weights Mem // a row for the tail of each chunk of the largest block
}

func declareConstants() constants {
	var c constants
	c.swap = lanes("swap", 0x08090A0B0C0D0E0F, 0x0001020304050607)
	quotient, _ := divide(80)
	c.barrett = lanes("barrett", quotient, poly&0xFFFF<<scale)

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
