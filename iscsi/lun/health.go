package lun

import (
	"sync"
	"sync/atomic"
)

// linkState says whether the link in use is known to lead to the Disk's volume.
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
type linkState uint32

const (
	trusted     linkState = iota
	unconfirmed           // a unit attention told of a change, and a probe must show the same volume
	distrusted            // the link must carry nothing more
)

// health owns what is known about the link in use. Any goroutine may call its
// methods, and none waits for more than the mutex, which is never held across a call.
// The steady path calls only trusted, which takes no lock.
type health struct {
	state atomic.Uint32 // a linkState, which changes under mu

	mu sync.Mutex
	// announced counts the unit attentions that no probe has answered yet.
	announced uint64
	// writeInDoubt says that the link has lost a write that it had sent, in whatever
	// state. The target may still run it, so the next link must fence it.
	writeInDoubt bool

	probeDue signal     // wakes rescanWhenTold
	leaveDue chan error // wakes the supervisor, and says why
}

func newHealth() *health { return &health{probeDue: newSignal(), leaveDue: make(chan error, 1)} }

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

// distrust stops the I/O, and has the supervisor leave the link and find another.
func (h *health) distrust(cause error) {
	h.mu.Lock()
	h.state.Store(uint32(distrusted))
	h.mu.Unlock()
	select {
	case h.leaveDue <- cause:
	default:
	}
}

// lostWrite notes a write that was sent and got no answer.
func (h *health) lostWrite() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.writeInDoubt = true
}

// linkEnded closes the account of a link that has given back every command, and
// reports whether it has left a write in doubt.
func (h *health) linkEnded() (writeInDoubt bool) {
	select {
	case <-h.leaveDue: // it was about that link
	default:
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	writeInDoubt, h.writeInDoubt = h.writeInDoubt, false
	return writeInDoubt
}
