package nbd

import (
	"sync/atomic"
	"time"
)

// transfer shows whether the receiver waits for the client while it holds the
// Disk's memory. Its count is odd during a wait, and no two waits share one.
// Only one goroutine at a time may call begin and end.
type transfer struct{ count atomic.Uint64 }

// begin starts a wait, unless one is under way.
func (t *transfer) begin() {
	if t.count.Load()%2 == 0 {
		t.count.Add(1)
	}
}

// end follows a whole message. Single bytes are no progress, or a client could
// drip them for ever.
func (t *transfer) end() {
	if t.count.Load()%2 == 1 {
		t.count.Add(1)
	}
}

// stuck reports whether the wait that the last sample saw is still going on.
func (t *transfer) stuck(seen *uint64) bool {
	before := *seen
	*seen = t.count.Load()
	return *seen == before && before%2 == 1
}

// sample is what a watcher last saw of a client.
type sample struct{ received, answered uint64 }

// overdue says what has waited for the client from one sample to the next.
type overdue struct{ write, reply bool }

func (c *conn) overdueSince(last *sample) overdue {
	return overdue{c.receiving.stuck(&last.received), c.out.stuck(&last.answered)}
}

// shed has the client give back the memory of what is late. A deadline wakes the
// goroutine that has it.
func (c *conn) shed(late overdue) {
	if late.write {
		_ = c.nc.SetReadDeadline(longAgo) // fails only once closed
	}
	if late.reply && c.out.beginLag() {
		_ = c.nc.SetWriteDeadline(longAgo)
	}
}

// watch looks at the client once in each period, until the returned function is
// called. It is for the waits that no sweep answers: those of the client itself,
// and of the Disk's other users.
func (c *conn) watch(period time.Duration) (stop func()) {
	quit := make(chan struct{})
	go func() {
		var last sample
		for {
			select {
			case <-quit:
				return
			case <-time.After(period):
				late := c.overdueSince(&last)
				if c.shed(late); late.reply && c.ctx.Err() != nil && !c.handingOver() { // or its last replies would hold up a shutdown for ever
					c.cut(errStalled)
				}
			}
		}
	}()
	return func() { quit <- struct{}{} }
}
