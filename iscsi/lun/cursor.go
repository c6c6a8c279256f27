package lun

import "github.com/iserctl/iserctl/block"

// cursor walks a caller's scatter list, which is known to be long enough. It
// changes neither the list nor its bytes.
type cursor block.List

// run returns the bytes from the cursor to the end of their segment. After it,
// Offset lies in the first segment.
func (c *cursor) run() []byte {
	for c.Offset >= len(c.Segments[0]) {
		c.Offset -= len(c.Segments[0])
		c.Segments = c.Segments[1:]
	}
	return c.Segments[0][c.Offset:]
}

// next passes up to n bytes of one segment, and returns them.
func (c *cursor) next(n int) []byte {
	b := c.run()
	b = b[:min(n, len(b))]
	c.Offset += len(b)
	return b
}

// appendNext passes n bytes, and appends their pieces to list.
func (c *cursor) appendNext(list [][]byte, n int) [][]byte {
	for n > 0 {
		b := c.next(n)
		list, n = append(list, b), n-len(b)
	}
	return list
}

// read passes len(dst) bytes, and copies them.
func (c *cursor) read(dst []byte) {
	for len(dst) > 0 {
		dst = dst[copy(dst, c.next(len(dst))):]
	}
}
