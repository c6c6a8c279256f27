//go:build cgo

package rdmacore

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/iserctl/iserctl/verbs"
)

var _ verbs.Announcer = (*conn)(nil)

// announcements is the caller's long-lived memory, beside the arena.
type announcements struct {
	list atomic.Pointer[[]*announcement] // a change makes a new slice, so that Map takes no lock

	mu     sync.Mutex // is held for a change, and while memory is unpinned
	closed bool
}

type announcement struct {
	span
	usable  atomic.Bool
	pinning sync.WaitGroup
}

func (as *announcements) all() []*announcement {
	if list := as.list.Load(); list != nil {
		return *list
	}
	return nil
}

// around returns the span through which the device can be given b, or nil.
func (as *announcements) around(b []byte) *span {
	for _, a := range as.all() {
		if within(a.mem, b) && a.usable.Load() {
			return &a.span
		}
	}
	return nil
}

// Announce implements verbs.Announcer. The registration has no remote rights: only a
// window or a signature key on top of it has.
func (c *conn) Announce(memory []byte, pin bool) (withdraw func()) {
	as := &c.announced
	as.mu.Lock()
	defer as.mu.Unlock()
	// A standing key, or a window that is not confined, would reach all of it.
	if as.closed || len(memory) == 0 || c.mode == Standing || c.unconfined || c.mode != PerIO && !pin {
		return func() {}
	}
	a := &announcement{span: span{mem: memory, access: c.arena.access}}
	if c.mode == PerIO { // each use is registered by itself
		a.once.Do(func() {}) // or pinned would register all of it
		a.usable.Store(true)
	} else { // this takes seconds for a large guest, whose I/O is copied meanwhile
		a.pinning.Go(func() { a.pin(c) })
	}
	list := append(slices.Clone(as.all()), a)
	as.list.Store(&list)
	return func() {
		as.mu.Lock()
		defer as.mu.Unlock()
		list := slices.DeleteFunc(slices.Clone(as.all()), func(other *announcement) bool { return other == a })
		as.list.Store(&list)
		a.release(c)
	}
}

// cost allows for memory that starts and ends anywhere in a page.
func (a *announcement) cost() int { return len(a.mem) + 2*pageSize }

// pin leaves a unusable if it fails, since the caller has a slower way.
func (a *announcement) pin(c *conn) {
	if !c.locked.takeSpare(a.cost()) {
		return
	}
	if a.mr, _ = a.register(c); a.mr == nil {
		c.locked.returnSpare(a.cost())
	}
	a.usable.Store(a.mr != nil)
}

// release may be repeated.
func (a *announcement) release(c *conn) {
	if a.pinning.Wait(); a.mr != nil {
		a.unpin()
		c.locked.returnSpare(a.cost())
	}
}

// withdrawAll follows the release of the keys.
func (c *conn) withdrawAll() {
	as := &c.announced
	as.mu.Lock()
	defer as.mu.Unlock()
	for _, a := range as.all() {
		a.release(c)
	}
	as.list.Store(nil)
	as.closed = true
}
