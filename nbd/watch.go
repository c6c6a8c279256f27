package nbd

import (
	"errors"
	"time"
)

// A Disk has stalled once it has answered nothing for stallTicks turns of the
// request timer, and that has cost the kernel's log stallLines lines.
const (
	stallTicks = 3
	stallLines = 64
	// calmTicks is how long a socket must last before earlier stalls are forgotten.
	calmTicks = 600
	// minDeadConnTimeout outlasts the moments between two sockets.
	minDeadConnTimeout = 2 * time.Second
)

// Why we end a device's socket ourselves.
var (
	errDiskStalled = errors.New("the disk answered nothing for some seconds, so its requests waited in the kernel, and are sent again")
	errScheduler   = errors.New("the device has an I/O scheduler, which is safe only with a socket that takes every write; " +
		`that costs memory, so have udev and tuning tools leave the scheduler at "none"`)
)

// stallMeter tells when a Disk has stalled. The requests of a stalled Disk are run twice,
// and it may only have been slow. So each stall doubles the silence that makes the next.
type stallMeter struct {
	stalls            int
	last              progress
	age, ticks, lines int // age is the socket's
}

// tick follows a turn of the request timer, and reports a stall.
func (m *stallMeter) tick(now progress, inFlight func() int) bool {
	if m.age++; m.age > calmTicks && now.pending == 0 {
		m.stalls = 0
	}
	if now.answered != m.last.answered || m.last.pending == 0 {
		m.ticks, m.lines = 0, 0
	} else {
		m.ticks, m.lines = m.ticks+1, m.lines+max(now.pending, inFlight())
	}
	m.last = now
	return m.ticks >= stallTicks<<m.stalls && m.lines >= stallLines
}

// watch returns when c has stopped, and stops it if the device needs another socket.
func (d *Device) watch(c *conn, out *replier, m *stallMeter) {
	select {
	case <-d.attached:
	case <-c.ctx.Done():
		return
	}
	tick := time.NewTicker(requestTimer)
	defer tick.Stop()
	for *m = (stallMeter{stalls: m.stalls, last: out.progress()}); ; {
		select {
		case <-c.ctx.Done():
			return
		case <-tick.C:
		}
		stalled := m.tick(out.progress(), d.node.inFlight)
		if !stalled && (c.largeBuffer || !d.node.hasScheduler()) || !d.resizing.TryLock() {
			continue
		}
		switch {
		case !d.canRenew():
		case !stalled:
			c.stop(errScheduler)
		case out.progress().answered == m.last.answered: // the driver may have been slow to answer canRenew
			m.stalls++
			c.stop(errDiskStalled)
		}
		d.resizing.Unlock()
	}
}

// canRenew reports whether a socket that works may be ended. I/O has to wait for the
// next, we have to be allowed to offer it, and the driver has to repeat requests on it,
// which some that have no backend identifier do not.
func (d *Device) canRenew() bool {
	return d.opts.DeadConnTimeout >= minDeadConnTimeout && d.generation.backend != "" && d.confirm() == nil
}
