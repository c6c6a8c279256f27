package ublk

import (
	"os"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// mailbox hands slots back to their queue's thread, which alone may answer the kernel.
// A batch costs at most one wake-up, and none if the thread is running.
type mailbox struct {
	owed atomic.Bool // the thread sleeps, and has mail

	mu     sync.Mutex
	open   bool
	event  int // an eventfd, which the thread's ring watches
	slots  []*slot
	spare  []*slot
	asleep bool
}

func (m *mailbox) init(depth int) (err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.slots, m.spare = make([]*slot, 0, depth), make([]*slot, 0, depth)
	m.event, err = unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	m.open = err == nil
	return os.NewSyscallError("eventfd", err)
}

// put reports false if the mailbox is closed. A call of wakeIfOwed must follow.
func (m *mailbox) put(s *slot) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.open {
		return false
	}
	m.slots = append(m.slots, s)
	if m.asleep {
		m.asleep = false
		m.owed.Store(true)
	}
	return true
}

func (m *mailbox) wakeIfOwed() {
	if m.owed.Load() && m.owed.Swap(false) {
		m.wake()
	}
}

// wake never waits. Each write wakes the ring anew, so nobody reads the counter.
func (m *mailbox) wake() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if one := [8]byte{1}; m.open {
		_, _ = unix.Write(m.event, one[:]) // it fails after 2^64 of them
	}
}

// rise follows sleep. Mail then owes no wake-up.
func (m *mailbox) rise() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.asleep = false
}

// take returns the mail, which is good until the next call.
func (m *mailbox) take() []*slot {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.slots, m.spare = m.spare[:0], m.slots
	return m.spare
}

// sleep reports whether the thread may, because there is no mail.
func (m *mailbox) sleep() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.asleep = len(m.slots) == 0
	return m.asleep
}

// close returns the last mail.
func (m *mailbox) close() []*slot {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.open {
		m.open = false
		unix.Close(m.event)
	}
	return m.slots
}
