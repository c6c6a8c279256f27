package crc

import "golang.org/x/sys/cpu"

const pmull kernel = 1

// supported lists the kernels that this CPU can run, the fastest first.
func supported() []kernel {
	if cpu.ARM64.HasPMULL {
		return []kernel{pmull, portable}
	}
	return []kernel{portable}
}

func (kernel) sumVector(sums *uint16, n, size int, src *byte, srcStride int) {
	sumPMULL(&constants, sums, n, size, src, srcStride)
}

func (kernel) copyVector(sums *uint16, n, size int, src *byte, srcStride int, dst *byte, dstStride int) {
	copyPMULL(&constants, sums, n, size, src, srcStride, dst, dstStride)
}

// sumPMULL stores the CRCs of n > 0 blocks. size is a multiple of 512.
//
//go:noescape
func sumPMULL(c *vectors, sums *uint16, n, size int, src *byte, srcStride int)

// copyPMULL is sumPMULL that also copies the blocks to dst.
//
//go:noescape
func copyPMULL(c *vectors, sums *uint16, n, size int, src *byte, srcStride int, dst *byte, dstStride int)

// vectors is what pmull_arm64.s loads into V16 to V27, each with its low half first.
type vectors struct {
	weights    [8][2]uint64 // take each lane to the end of the row, and 16 bits beyond
	fold       [2]uint64    // takes a lane to the next row
	reciprocal [2]uint64    // x^80 / P, without its x^64 term
	generator  [2]uint64    // P * x^48, likewise
	reverse    [2]uint64    // the indices that reverse 16 bytes
}

var constants = func() vectors {
	const laneBits, rowBits = 128, 8 * 128
	reciprocal, _ := divide(80)
	c := vectors{
		fold:       [2]uint64{power(rowBits), power(rowBits + 64)},
		reciprocal: [2]uint64{1: reciprocal},
		generator:  [2]uint64{1: poly << 48},
		reverse:    [2]uint64{0x08090a0b0c0d0e0f, 0x0001020304050607},
	}
	for i := range c.weights {
		n := rowBits - (i+1)*laneBits + 16
		c.weights[i] = [2]uint64{power(n) << 48, power(n+64) << 48}
	}
	return c
}()

// divide returns the low 64 bits of x^n / P, and the remainder.
func divide(n int) (quotient uint64, remainder uint16) {
	remainder = 1
	for range n {
		carry := remainder >> 15
		quotient, remainder = quotient<<1|uint64(carry), remainder<<1^carry*poly
	}
	return quotient, remainder
}

// power returns x^n mod P.
func power(n int) uint64 {
	_, remainder := divide(n)
	return uint64(remainder)
}
