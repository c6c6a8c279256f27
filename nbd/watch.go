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
)

// Why we end a device's socket ourselves.
var (
	errDiskStalled = errors.New("the disk answered nothing for some seconds, so its requests waited in the kernel, and are sent again")
	errScheduler   = errors.New("the device has an I/O scheduler, which is safe only with a socket that takes every write; " +
		`that costs memory, so have udev and tuning tools leave the scheduler at "none"`)
)

// watch returns when c has stopped, and stops it if the device needs another socket.
//
// The requests of a stalled Disk are run twice. So after one stall the next counts
// only once some request was answered, or a slow Disk would never get to that.
func (d *Device) watch(c *conn, out *replier, wasStalled bool) {
	select {
	case <-d.attached:
	case <-c.ctx.Done():
		return
	}
	tick := time.NewTicker(requestTimer)
	defer tick.Stop()
	var ticks, lines int
	for before := out.progress(); ; {
		select {
		case <-c.ctx.Done():
			return
		case <-tick.C:
		}
		now := out.progress()
		if now.answered != before.answered {
			wasStalled = false
		}
		if now.answered != before.answered || before.pending == 0 || wasStalled {
			ticks, lines = 0, 0
		} else {
			ticks, lines = ticks+1, lines+max(now.pending, d.node.inFlight())
		}
		before = now

		if !d.resizing.TryLock() {
			continue
		}
		switch {
		case ticks >= stallTicks && lines >= stallLines:
			c.stop(errDiskStalled)
		case !c.roomy && d.node.hasScheduler():
			c.stop(errScheduler)
		}
		d.resizing.Unlock()
	}
}
