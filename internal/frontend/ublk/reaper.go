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
// Only a call with last asks to hear of further work, which costs system calls.
func (r *reaper) reap(last bool) error {
	if r.group == nil {
		return nil
	}
	for _, loan := range r.group.Offers() {
		r.last++
		r.watches = append(r.watches, watch{Loan: loan, tag: r.last, readable: true})
	}
	for i := len(r.watches) - 1; i >= 0; i-- {
		w := &r.watches[i]
		if !w.watched {
			w.watched = true
			if err := r.submit(uring.Watch(w.FD, w.tag)); err != nil {
				return err
			}
		}
		readable, due := w.readable, w.Due() || w.readable || w.polled
		if w.readable, w.polled = false, due && !last; due && w.Work(readable, !last) {
			if err := r.giveBack(i); err != nil {
				return err
			}
		}
	}
	return nil
}

// polls reports whether the thread must not sleep. It then keeps each loan due.
func (r *reaper) polls() bool {
	if !spin.IsAlways() {
		return false
	}
	for i := range r.watches {
		r.watches[i].polled = true
	}
	return len(r.watches) > 0
}

// owesLast reports whether a reap with last must come before the thread sleeps.
func (r *reaper) owesLast() bool {
	return slices.ContainsFunc(r.watches, func(w watch) bool { return w.polled })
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
