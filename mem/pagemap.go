package mem

import "math/bits"

// pageMap is a first-fit allocator with one bit for each page. First fit hands
// out the lowest pages again and again, which keeps them in the cache.
type pageMap struct {
	words []uint64 // a set bit is a used page
	len   int
	low   int // no page below this one is free
}

func newPageMap(n int) pageMap { return pageMap{words: make([]uint64, (n+63)/64), len: n} }

// next returns the first page in [from, end) that is used, or free, or else end.
func (m *pageMap) next(from, end int, used bool) int {
	for from < end {
		w := m.words[from/64]
		if !used {
			w = ^w
		}
		if w >>= from % 64; w != 0 {
			return min(from+bits.TrailingZeros64(w), end)
		}
		from += 64 - from%64
	}
	return end
}

func (m *pageMap) flip(from, end int) {
	for from < end {
		n := min(end-from, 64-from%64)
		m.words[from/64] ^= ^uint64(0) >> (64 - n) << (from % 64)
		from += n
	}
}

// claim marks the lowest run of n free pages as used.
func (m *pageMap) claim(n int) (first int, ok bool) {
	m.low = m.next(m.low, m.len, false)
	for first = m.low; n > 0 && first+n <= m.len; {
		obstacle := m.next(first, first+n, true)
		if obstacle == first+n {
			m.flip(first, first+n)
			return first, true
		}
		first = m.next(obstacle, m.len, false)
	}
	return 0, false
}

// free marks a run as free, if all of it was used.
func (m *pageMap) free(first, n int) bool {
	end := first + n
	if end > m.len || m.next(first, end, false) != end {
		return false
	}
	m.flip(first, end)
	m.low = min(m.low, first)
	return true
}
