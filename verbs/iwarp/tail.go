package iwarp

import (
	"github.com/iserctl/iserctl/internal/wire/wirebuf"
	"github.com/iserctl/iserctl/verbs"
)

var _ wirebuf.TailPoster = (*conn)(nil)

func (c *conn) PostTail(wr *verbs.WR, tail *wirebuf.Tail) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.phase > running {
		return c.endErrorLocked()
	}
	if err := c.enqueueOrFail(wr); err != nil {
		return err
	}
	c.work.At(c.work.Len()-1).tail, c.dirty = tail, true
	return nil
}

// takeWithTail is takeFromList for a message that ends in a tail.
func (m *message) takeWithTail(dst []byte, sum uint32) uint32 {
	if n := min(len(dst), m.left-m.tail.Len()); n > 0 {
		if sum = m.takeFromList(dst[:n], sum); n == len(dst) {
			return sum
		}
		return m.tail.Take(dst[n:], 0, sum)
	}
	return m.tail.Take(dst, m.tail.Len()-m.left, sum)
}
