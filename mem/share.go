package mem

import (
	"context"
	"sync"

	"golang.org/x/sys/cpu"
)

// growth is how many pages a Share takes at least while the Arena has plenty, so that
// its small buffers lie together and it seldom comes back.
const growth = 64

// Share lends an Arena's memory to one queue. It keeps the pages that come back, and lends
// them again without touching anything that another Share writes. They go back to the
// Arena as soon as anyone lacks room, so a Share makes no buffer wait that would otherwise fit.
//
// Its methods may be called from any goroutine.
type Share struct {
	_     cpu.CacheLinePad
	arena *Arena

	mu    sync.Mutex // taken after the Arena's
	spare pageMap    // only the pages that it keeps are free
	loans pageMap
	kept  int // pages
	lent  int
	_     cpu.CacheLinePad
}

// NewShare returns a Share that has no pages yet. It lasts as long as the Arena.
func (a *Arena) NewShare() *Share {
	n := pages(len(a.mem))
	s := &Share{arena: a, spare: newPageMap(n), loans: newPageMap(n)}
	s.spare.flip(0, n)
	a.mu.Lock()
	defer a.mu.Unlock()
	a.shares = append(a.shares, s)
	return s
}

// TryGet is like the Arena's. Among several Shares it takes no further pages that would
// leave less free than s has on loan, so one queue cannot keep the others short.
func (s *Share) TryGet(n int) []byte {
	if buf := s.lendKept(n); buf != nil {
		return buf
	}
	a := s.arena
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.waiters.Len() > 0 {
		return nil
	}
	if buf := s.grow(n, max(pages(n), growth)); buf != nil {
		return buf
	}
	a.reclaim()
	return s.grow(n, pages(n))
}

// Get is like the Arena's, and waits in the same line.
func (s *Share) Get(ctx context.Context, n int) ([]byte, error) {
	if buf := s.TryGet(n); buf != nil {
		return buf, nil
	}
	buf, err := s.arena.Get(ctx, n)
	if err != nil {
		return nil, err
	}
	a := s.arena
	a.mu.Lock()
	defer a.mu.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	first, count := a.endLoan(&a.loans, buf)
	s.loans.flip(first, first+count)
	s.lent += count
	return buf, nil
}

// Put is like the Arena's, for a buffer that s has lent.
func (s *Share) Put(buf []byte) {
	s.keep(buf)
	// A waiter sets the flag before it reclaims, so one of the two sees these pages.
	if a := s.arena; a.awaited.Load() {
		a.mu.Lock()
		defer a.mu.Unlock()
		s.giveBack()
		a.serve()
	}
}

func (s *Share) keep(buf []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	first, count := s.arena.endLoan(&s.loans, buf)
	s.spare.free(first, count)
	s.kept, s.lent = s.kept+count, s.lent-count
}

func (s *Share) lendKept(n int) []byte {
	if s.arena.awaited.Load() {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.lend(n)
}

// lend needs s.mu.
func (s *Share) lend(n int) []byte {
	count := pages(n)
	if count > s.kept {
		return nil
	}
	first, ok := s.spare.claim(count)
	if !ok {
		return nil
	}
	s.kept, s.lent = s.kept-count, s.lent+count
	return s.arena.startLoan(&s.loans, first, n)
}

// grow takes count pages, and lends n bytes. Like giveBack, it needs the Arena's mutex.
func (s *Share) grow(n, count int) []byte {
	a := s.arena
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(a.shares) > 1 && a.used.len-a.taken-count < s.lent {
		return nil
	}
	first, ok := a.used.claim(count)
	if !ok {
		return nil
	}
	s.spare.free(first, count)
	a.taken, s.kept = a.taken+count, s.kept+count
	return s.lend(n)
}

func (s *Share) giveBack() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for m := &s.spare; s.kept > 0; {
		first := m.next(m.low, m.len, false)
		m.low = m.next(first, m.len, true)
		m.flip(first, m.low)
		s.arena.used.free(first, m.low-first)
		s.arena.taken -= m.low - first
		s.kept -= m.low - first
	}
}
