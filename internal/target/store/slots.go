package store

import (
	"sync"
	"sync/atomic"

	"golang.org/x/sys/cpu"
)

// slots is how many transfers can change blocks or wait for the disk at once, which bounds the
// threads that a hung disk keeps. Each has the entry of the same number in the intent file.
const slots = 32

// slotPool hands out the slots. Its mutex is only for those who find them all taken.
type slotPool struct {
	slots [slots]struct {
		taken atomic.Bool
		_     cpu.CacheLinePad
	}
	waiting atomic.Int32 // it changes under mu
	mu      sync.Mutex
	freed   sync.Cond
}

func (p *slotPool) init() { p.freed.L = &p.mu }

// take looks from the slot near on, so that callers who differ in that seldom meet.
// It fails only if it may not wait and must.
func (p *slotPool) take(near int, wait bool) (slot int, ok bool) {
	if p.waiting.Load() == 0 { // or a busy session could keep them waiting
		slot, ok = p.find(near)
	}
	if ok || !wait {
		return slot, ok
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.waiting.Add(1)
	defer p.waiting.Add(-1)
	for slot, ok = p.find(near); !ok; slot, ok = p.find(near) {
		p.freed.Wait()
	}
	return slot, true
}

func (p *slotPool) find(near int) (slot int, ok bool) {
	for i := range slots {
		slot = (near + i) % slots
		if taken := &p.slots[slot].taken; !taken.Load() && !taken.Swap(true) {
			return slot, true
		}
	}
	return noSlot, false
}

func (p *slotPool) give(slot int) {
	p.slots[slot].taken.Store(false)
	if p.waiting.Load() > 0 {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.freed.Signal()
	}
}
