package wirebuf

import (
	"fmt"
	"sort"
)

// scatter addresses a scatter list as one range of bytes.
type scatter struct {
	pieces []piece // none is empty
	size   int
	last   int // the piece that was found last
}

type piece struct {
	bytes []byte
	start int
}

// reset fills a released scatter.
func (s *scatter) reset(data [][]byte, offset int) error {
	first := 0
	if len(data) > 0 {
		first = len(data[0])
	}
	if offset < 0 || offset > first {
		return fmt.Errorf("offset %d is outside the first element, which has %d bytes", offset, first)
	}
	for _, b := range data {
		s.add(b[offset:])
		offset = 0
	}
	return nil
}

func (s *scatter) add(b []byte) {
	if len(b) > 0 {
		s.pieces = append(s.pieces, piece{b, s.size})
		s.size += len(b)
	}
}

func (s *scatter) release() {
	clear(s.pieces)
	s.pieces, s.size, s.last = s.pieces[:0], 0, 0
}

// from returns the bytes from off, which is below size, to the end of their element.
func (s *scatter) from(off int) []byte {
	if !s.holds(s.last, off) {
		if s.last++; !s.holds(s.last, off) {
			s.last = sort.Search(len(s.pieces)-1, func(i int) bool { return s.pieces[i+1].start > off })
		}
	}
	p := &s.pieces[s.last]
	return p.bytes[off-p.start:]
}

func (s *scatter) holds(i, off int) bool {
	return i < len(s.pieces) && uint(off-s.pieces[i].start) < uint(len(s.pieces[i].bytes))
}

func (s *scatter) read(dst []byte, off int) {
	for len(dst) > 0 {
		n := copy(dst, s.from(off))
		dst, off = dst[n:], off+n
	}
}

func (s *scatter) write(src []byte, off int) {
	for len(src) > 0 {
		n := copy(s.from(off), src)
		src, off = src[n:], off+n
	}
}
