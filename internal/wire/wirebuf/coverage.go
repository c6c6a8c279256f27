package wirebuf

import (
	"math/bits"
	"slices"
)

// coverage records exactly which bytes of a stream have arrived.
type coverage struct {
	filled int // every byte below it has arrived, and the byte at it has not
	// beyond has a bit for each byte, set if it arrived behind a hole. It is empty
	// until one does, and its size does not depend on how the stream is cut.
	beyond []uint64
}

func (c *coverage) reset() { c.filled, c.beyond = 0, c.beyond[:0] }

// endsAt reports whether exactly the bytes below off have arrived.
func (c *coverage) endsAt(off int) bool { return c.filled == off && len(c.beyond) == 0 }

// add records the bytes [from, to) of a stream of the given length.
func (c *coverage) add(from, to, length int) {
	if from > c.filled {
		c.mark(from, to, length)
		return
	}
	c.filled = max(c.filled, to)
	for len(c.beyond) > 0 {
		n := bits.TrailingZeros64(^(c.beyond[c.filled/64] >> (c.filled % 64)))
		if n == 0 {
			return
		}
		c.filled += n
	}
}

func (c *coverage) mark(from, to, length int) {
	if len(c.beyond) == 0 {
		words := length/64 + 1 // the bit at length stays clear, and stops add
		c.beyond = slices.Grow(c.beyond, words)[:words]
		clear(c.beyond)
	}
	for from < to {
		n := min(to-from, 64-from%64)
		c.beyond[from/64] |= ^uint64(0) >> (64 - n) << (from % 64)
		from += n
	}
}
