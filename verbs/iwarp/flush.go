package iwarp

import (
	"fmt"
	"os"
	"syscall"
)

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
			err := t.write(c.raw, wait)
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

// socketWriter is the staging buffer and its way to the socket.
type socketWriter struct {
	buf     []byte
	staged  int  // buf[:staged] is whole FPDUs
	written int  // the socket has taken buf[:written]
	blocked bool // it would not take more

	// The callback is made once, so that a write allocates nothing.
	attempt func(fd uintptr) bool
	wait    bool
	err     error
}

func (w *socketWriter) init() {
	w.buf, w.attempt = make([]byte, stageLen), w.try
}

// write sends what is staged. Without wait, it leaves what the socket does not
// take at once.
func (w *socketWriter) write(raw syscall.RawConn, wait bool) error {
	w.wait = wait
	if err := raw.Write(w.attempt); err != nil {
		return err
	}
	w.blocked = w.written < w.staged
	if !w.blocked {
		w.staged, w.written = 0, 0
	}
	return w.err
}

// try reports whether the write is over.
func (w *socketWriter) try(fd uintptr) bool {
	for w.written < w.staged {
		switch n, err := syscall.Write(int(fd), w.buf[w.written:w.staged]); err {
		case nil:
			if w.written += n; !w.wait {
				return true
			}
		case syscall.EINTR:
		case syscall.EAGAIN:
			return !w.wait
		default:
			w.err = os.NewSyscallError("write", err)
			return true
		}
	}
	return true
}

// abandon drops what is staged, except for the rest of an FPDU that is partly sent.
func (w *socketWriter) abandon() {
	end := 0
	for end < w.written {
		end += fpduLen(segmentLen(w.buf[end:]))
	}
	w.staged, w.written = copy(w.buf, w.buf[w.written:end]), 0
}
