package lun

import (
	"sync"
	"sync/atomic"
)

// linkState says whether the links in use are known to lead to the Disk's volume.
// Only while it is trusted is a command sent, or counted as done.
//
//	┌─────────┐ ── announce ─▶ ┌─────────────┐ ─┐ announce
//	│ trusted │ ◀─ confirm ─── │ unconfirmed │ ◀┘
//	└─────────┘                └─────────────┘
//	   ▲   │ distrust                 │ distrust
//	   │   └─────▶ ┌────────────┐ ◀───┘
//	   └─ newLink ─│ distrusted │
//	               └────────────┘
//
// newLink leads to trusted from any state, since each link is probed before its use.
// If links go on beside the one that was distrusted, linksChanged leads to unconfirmed.
type linkState uint32

const (
	trusted     linkState = iota
	unconfirmed           // a unit attention told of a change, and a probe must show the same volume
	distrusted            // nothing may be sent until the supervisor has looked at the links
)

// health owns what is known about the links in use. Any goroutine may call its
// methods, and none waits for more than the mutex, which is never held across a call.
// The steady path calls only trusted, which takes no lock.
type health struct {
	state atomic.Uint32 // a linkState, which changes under mu

	mu sync.Mutex
	// announced counts the unit attentions that no probe has answered yet.
	announced uint64

	probeDue signal // wakes rescanWhenTold
}

func newHealth() *health { return &health{probeDue: newSignal()} }

func (h *health) is(s linkState) bool { return linkState(h.state.Load()) == s }

func (h *health) trusted() bool { return h.is(trusted) }

// usable reports whether the link may still carry a probe.
func (h *health) usable() bool { return !h.is(distrusted) }

// move makes one transition. The caller holds h.mu.
func (h *health) move(from, to linkState) { h.state.CompareAndSwap(uint32(from), uint32(to)) }

// newLink trusts a link that has just been probed.
func (h *health) newLink() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.announced = 0
	h.state.Store(uint32(trusted))
}

// announce stops the I/O until a probe that starts after now has confirmed the volume.
func (h *health) announce() {
	h.mu.Lock()
	h.announced++
	h.move(trusted, unconfirmed)
	h.mu.Unlock()
	h.probeDue.send()
}

// unanswered returns how many announcements wait for a probe.
func (h *health) unanswered() uint64 {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.announced
}

// confirm takes in a good probe that started after so many announcements. It reports
// false if another has come since.
func (h *health) confirm(announced uint64) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.announced != announced {
		return false
	}
	h.announced = 0
	h.move(unconfirmed, trusted)
	return true
}

// linksChanged calls for a probe of the links that are left, if the I/O was stopped.
func (h *health) linksChanged() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.is(distrusted) {
		h.announced++
		h.move(distrusted, unconfirmed)
		h.probeDue.send()
	}
}

// distrust stops the I/O, and has the supervisor leave l, if that is still in use. It does not block.
func (d *Disk) distrust(l *link, cause error) {
	d.health.mu.Lock()
	d.health.state.Store(uint32(distrusted))
	if l != nil {
		l.end(cause)
	}
	d.health.mu.Unlock()
	d.pathNews.send()
}
