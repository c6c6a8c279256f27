package iwarp

import "fmt"

// token says who may stage and write. It lets anyone transmit without a
// hand-over, and nobody but the writer wait for the socket.
type token uint8

const (
	tokenFree token = iota
	tokenKicker
	tokenWriter
)

// A kicker has other things to do, and it may be the receiving goroutine. It
// passes the token to the writer once it has spent kickBudget. A round costs the
// bytes that it stages, and at least roundCost.
const (
	kickBudget = 2 * maxSegment * (stageLen / maxSegment)
	roundCost  = kickBudget / 16
)

// maxPutOff is how many rounds a write waits for the work that completions
// bring, so that a Write and the Send that follows it share a system call.
const maxPutOff = 4

func (c *conn) Kick() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.dirty && c.token == tokenFree && (c.phase == running || c.phase == draining) {
		c.token = tokenKicker
		c.flush()
	}
}

// flush stages and writes until nothing can run, then gives up the token. The
// caller has the token and holds c.mu, which is released in between.
func (c *conn) flush() {
	t := &c.tx
	wait := c.token == tokenWriter
	budget, putOff := kickBudget, 0
	for c.phase != ended && (c.dirty || t.staged > 0) {
		if !wait && (budget <= 0 || t.blocked) {
			c.token = tokenWriter
			c.wakeWriter()
			return
		}
		before := t.staged
		c.stage()
		budget -= max(t.staged-before, roundCost)
		if c.deliver() {
			c.mu.Unlock()
			c.handler.BatchEnd()
			c.mu.Lock()
			if c.dirty && putOff < maxPutOff {
				putOff++
				continue
			}
		}
		putOff = 0
		if t.staged > 0 && c.phase != ended {
			c.mu.Unlock()
			err := t.write(c.sock, wait)
			c.mu.Lock()
			if err != nil {
				c.failLocked(fmt.Errorf("send to the peer: %w", err))
			}
		}
	}
	c.token = tokenFree
	if c.phase > running {
		c.wakeWriter()
	}
}

func (c *conn) wakeWriter() {
	select {
	case c.wake <- struct{}{}:
	default:
	}
}
