package store

import (
	"math/bits"
	"slices"
	"sync"

	"golang.org/x/sys/cpu"
)

const (
	// stripeBlocks is how many blocks in a row share a mutex.
	stripeBlocks = 256
	// stripes is a prime, so that transfers which lie a round distance apart get different ones.
	stripes = 61
)

// request asks for the blocks [lba, end).
type request struct {
	lba, end   uint64
	write      bool // exclusive; reads share
	wait       bool
	background bool // no initiator is waiting for it
}

func (r request) conflicts(o request) bool {
	return (r.write || o.write) && r.lba < o.end && o.lba < r.end
}

// stripeSet has a bit for each of some stripes.
type stripeSet uint64

func (r request) stripes() (set stripeSet) {
	first := r.lba / stripeBlocks
	for n := range min((max(r.end, r.lba+1)-1)/stripeBlocks-first+1, stripes) {
		set |= 1 << ((first + n) % stripes)
	}
	return set
}

func (s stripeSet) lowest() int { return bits.TrailingZeros64(uint64(s)) }

// grant is a locked range.
type grant struct {
	request
	slot int // noSlot for a read that never waits
}

// rangeLock keeps a block and its tuple together across sessions. A request lines up in each
// stripe that its blocks lie in, so transfers that are apart share no mutex. It takes the
// stripes from the lowest up and its slot last, so no two can wait for each other.
type rangeLock struct {
	stripes [stripes]stripe
	slots   slotPool
}

// stripe grants requests that conflict in the order they came, so readers cannot starve a writer.
type stripe struct {
	mu       sync.Mutex
	released sync.Cond
	line     []place // those that hold their range and those that wait, oldest first
	tickets  uint64
	count    uint64 // of the requests so far, but for those in the background
	room     [2]place
	_        cpu.CacheLinePad
}

type place struct {
	request
	ticket uint64
}

func (l *rangeLock) init() {
	l.slots.init()
	for i := range l.stripes {
		s := &l.stripes[i]
		s.released.L, s.line = &s.mu, s.room[:0]
	}
}

// requested returns a number that grows with each request of an initiator.
func (l *rangeLock) requested() (n uint64) {
	for i := range l.stripes {
		s := &l.stripes[i]
		s.mu.Lock()
		n += s.count
		s.mu.Unlock()
	}
	return n
}

// lock fails only if r may not wait and must.
func (l *rangeLock) lock(r request) (g grant, ok bool) {
	all := r.stripes()
	for left := all; left != 0; left &= left - 1 {
		if !l.stripes[left.lowest()].enter(r) {
			l.leave(r, all&^left)
			return grant{}, false
		}
	}
	if !r.write && !r.wait {
		return grant{r, noSlot}, true
	}
	slot, ok := l.slots.take(all.lowest(), r.wait)
	if !ok {
		l.leave(r, all)
	}
	return grant{r, slot}, ok
}

func (l *rangeLock) unlock(g grant) {
	if g.slot != noSlot {
		l.slots.give(g.slot)
	}
	l.leave(g.request, g.stripes())
}

func (l *rangeLock) leave(r request, set stripeSet) {
	for ; set != 0; set &= set - 1 {
		l.stripes[set.lowest()].leave(r)
	}
}

func (s *stripe) enter(r request) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !r.background {
		s.count++
	}
	s.tickets++
	p := place{r, s.tickets}
	if !r.wait && s.blocks(p) {
		return false
	}
	s.line = append(s.line, p)
	for r.wait && s.blocks(p) {
		s.released.Wait()
	}
	return true
}

// blocks reports whether p conflicts with a request that is ahead of it.
func (s *stripe) blocks(p place) bool {
	return slices.ContainsFunc(s.line, func(o place) bool { return o.ticket < p.ticket && p.conflicts(o.request) })
}

// leave removes the oldest request like r. If that is another's, nothing that conflicts
// lies between the two, so the place of r serves that one as well.
func (s *stripe) leave(r request) {
	s.mu.Lock()
	i := slices.IndexFunc(s.line, func(p place) bool { return p.request == r })
	s.line = slices.Delete(s.line, i, i+1)
	s.mu.Unlock()
	s.released.Broadcast()
}
