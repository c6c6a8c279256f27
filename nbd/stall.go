package nbd

import (
	"fmt"
	"sync/atomic"
	"time"
)

// transfer shows whether one direction waits for the client while it holds the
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

// stuck reports whether the wait that the last look saw is still going on.
func (t *transfer) stuck(seen *uint64) bool {
	before := *seen
	*seen = t.count.Load()
	return *seen == before && before%2 == 1
}

// watch cuts the client when one wait spans a whole period, until the returned
// function is called. Looking now and then costs the requests no timer.
func (c *conn) watch(period time.Duration) (stop func()) {
	quit := make(chan struct{})
	go func() {
		var received, sent uint64
		for {
			select {
			case <-quit:
				return
			case <-time.After(period):
			}
			if c.receiving.stuck(&received) {
				c.cut(fmt.Errorf("%w: the data of one write took more than %v", errStalled, period))
			}
			if c.sending.stuck(&sent) {
				c.cut(fmt.Errorf("%w: it left a reply unread for more than %v", errStalled, period))
			}
		}
	}()
	return func() { quit <- struct{}{} }
}
