package ublk

import (
	"slices"

	"github.com/iserctl/iserctl/internal/base/reap"
	"github.com/iserctl/iserctl/internal/base/spin"
	"github.com/iserctl/iserctl/internal/host/uring"
)

// reaper has a queue's thread take the completions of the queue's own connections, if their
// transport lends that work. The thread's ring watches their descriptors.
type reaper struct {
	group   *reap.Group // nil if the Disk's queue has none
	ring    *uring.Ring
	watches []watch
	last    uint64 // the latest tag; none is used twice, since a watch can complete after its end
}

type watch struct {
	*reap.Loan
	tag               uint64
	watched, readable bool
	polled            bool // so it needs another call before the thread sleeps
}

func (r *reaper) attend(to any, ring *uring.Ring, wake func()) {
	if q, ok := to.(reap.Queue); ok {
		r.group, r.ring, r.last = q.ReapGroup(), ring, unwatchTag
		r.group.Attend(wake)
	}
}

// heard takes in a completion whose tag is above mailTag.
func (r *reaper) heard(c uring.Completion) {
	for i := range r.watches {
		if w := &r.watches[i]; w.tag == c.UserData {
			w.readable, w.watched = true, c.More()
		}
	}
}

// reap does the work that is due. Completions of the queue's requests land in its mailbox.
// It reports whether the thread polls, and so must not sleep.
func (r *reaper) reap() (polling bool, err error) {
	if r.group == nil {
		return false, nil
	}
	for _, loan := range r.group.Offers() {
		r.last++
		r.watches = append(r.watches, watch{Loan: loan, tag: r.last, readable: true})
	}
	polling = len(r.watches) > 0 && spin.IsAlways()
	for i := len(r.watches) - 1; i >= 0; i-- {
		w := &r.watches[i]
		if !w.watched {
			w.watched = true
			if err := r.submit(uring.Watch(w.FD, w.tag)); err != nil {
				return false, err
			}
		}
		readable, due := w.readable, w.Due() || w.readable || w.polled || polling
		if w.readable, w.polled = false, polling; due && w.Work(readable, polling) {
			if err := r.giveBack(i); err != nil {
				return false, err
			}
		}
	}
	return polling, nil
}

// submit does not wait for the next Enter, so the ring needs room for only one of these.
func (r *reaper) submit(e uring.Entry) error {
	r.ring.Add(&e)
	return r.ring.Enter(false)
}

func (r *reaper) giveBack(i int) error {
	w := r.watches[i]
	r.watches = slices.Delete(r.watches, i, i+1)
	defer w.Return()
	return r.submit(uring.Unwatch(w.tag, unwatchTag))
}

// leave ends attend. The watches end with the ring, which the thread enters no more.
func (r *reaper) leave() {
	if r.group == nil {
		return
	}
	r.group.Leave()
	for _, w := range r.watches {
		w.Return()
	}
	r.watches = nil
}
