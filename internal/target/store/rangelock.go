package store

import (
	"math/bits"
	"slices"
	"sync"
)

// slots is how many transfers can hold or await a range at once. Each has the
// entry of the same number in the intent file.
const slots = 32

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

// rangeLock keeps a block and its tuple together across sessions. Requests that
// conflict are granted in the order they got their slots, so readers cannot
// starve a writer.
type rangeLock struct {
	mu       sync.Mutex
	released sync.Cond
	used     uint32 // a bit for each slot
	requests [slots]request
	queue    []int  // the slots in use, oldest first
	count    uint64 // of the requests so far, but for those in the background
}

func (l *rangeLock) requested() uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.count
}

func (l *rangeLock) init() {
	l.released.L = &l.mu
	l.queue = make([]int, 0, slots)
}

// lock returns the slot to unlock. It fails only if r may not wait and must.
func (l *rangeLock) lock(r request) (slot int, ok bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !r.background {
		l.count++
	}
	if !r.wait && (len(l.queue) == slots || l.blocked(r, -1)) {
		return 0, false
	}
	for len(l.queue) == slots {
		l.released.Wait()
	}
	slot = bits.TrailingZeros32(^l.used) // the lowest, whose intent page is warm
	l.used |= 1 << slot
	l.requests[slot] = r
	l.queue = append(l.queue, slot)
	for r.wait && l.blocked(r, slot) {
		l.released.Wait()
	}
	return slot, true
}

// blocked reports whether r conflicts with a request that is ahead of slot.
func (l *rangeLock) blocked(r request, slot int) bool {
	for _, ahead := range l.queue {
		if ahead == slot {
			break
		}
		if r.conflicts(l.requests[ahead]) {
			return true
		}
	}
	return false
}

func (l *rangeLock) unlock(slot int) {
	l.mu.Lock()
	i := slices.Index(l.queue, slot)
	l.queue = slices.Delete(l.queue, i, i+1)
	l.used &^= 1 << slot
	l.mu.Unlock()
	l.released.Broadcast()
}
