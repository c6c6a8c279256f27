package iwarp

import (
	"errors"
	"io"
	"time"

	"golang.org/x/sys/unix"
)

// closeTimeout is how long the peer has to take our last bytes and close, after
// an orderly Close or a Terminate. Then the connection is reset.
const closeTimeout = time.Second

func (c *conn) Close(cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case cause != nil || c.phase < running:
		c.failLocked(cause)
	case c.phase == running:
		c.phase = draining
		c.drainTimer = time.AfterFunc(closeTimeout, func() { c.fail(nil) })
		c.wakeWriter()
	}
}

// fail ends the link, unless something else has. It calls no Handler method and
// does not wait, so any goroutine may call it.
func (c *conn) fail(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.failLocked(err)
}

// lose is fail for the goroutine that reads the socket. Its reason decides how
// we hang up, and it reads no more.
func (c *conn) lose(fault error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.phase < drained || c.phase == drained && errors.Is(fault, errPeerClosed) {
		c.fault = fault
	}
	c.failLocked(fault)
}

func (c *conn) failLocked(err error) {
	if c.phase == ended {
		return
	}
	if c.phase <= running {
		c.cause = err
	}
	c.phase = ended
	c.dead.Store(true)
	if c.stopHandshake != nil {
		c.stopHandshake()
	}
	if c.token == tokenWriter {
		_ = c.tcp.SetWriteDeadline(longAgo) // it may be waiting for the socket
	}
	c.wakeWriter()
}

// runWriter is the writer goroutine. It lives from Open to Handler.Closed.
func (c *conn) runWriter() {
	for range c.wake {
		if c.writerStep() {
			break
		}
	}
	// The link has ended and the token is ours, so the fields are settled.
	if c.drainTimer != nil {
		c.drainTimer.Stop()
	}
	c.hangUp()
	c.receiving.Wait()
	c.handler.Closed(c.cause)
}

// writerStep does what the writer was woken for, and reports whether it is time
// to hang up.
func (c *conn) writerStep() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.phase == draining && c.token == tokenFree && c.dirty {
		c.token = tokenWriter
	}
	if c.token == tokenWriter {
		c.flush()
	}
	if c.token != tokenFree {
		return false // the kicker wakes us when it is done
	}
	if c.phase == draining && c.work.empty() && c.responses.empty() {
		c.phase = drained
		if err := c.tcp.CloseWrite(); err != nil {
			c.failLocked(err)
		}
	}
	return c.phase == ended
}

// hangUp closes the socket. Unless all is delivered and the peer has closed, it
// resets the connection, so that no byte of ours can arrive after Handler.Closed.
func (c *conn) hangUp() {
	if !c.spoke {
		c.Reject()
		return
	}
	if v, ok := errors.AsType[*violation](c.fault); ok {
		c.terminate(v)
	}
	if !errors.Is(c.fault, errPeerClosed) || c.unacknowledged() {
		_ = c.tcp.SetLinger(0)
	}
	c.tcp.Close()
}

// terminate tells the peer which rule it broke. A reset could overtake that, so
// the peer gets a moment to close first.
func (c *conn) terminate(v *violation) {
	c.receiving.Wait() // it found the fault, so it is on its way out
	t := &c.tx
	t.abandon()
	payload := v.payload()
	m := message{header: t.untagged(queueTerminate, opTerminate), list: [][]byte{payload}, left: len(payload)}
	// The link is lost whether or not these steps work.
	_, _ = t.encode(&m)
	_ = c.tcp.SetDeadline(time.Now().Add(closeTimeout))
	if t.write(c.sock, true) == nil && c.tcp.CloseWrite() == nil {
		_, _ = io.Copy(io.Discard, c.tcp)
	}
}

// unacknowledged reports whether the socket may hold bytes that the peer has not got.
func (c *conn) unacknowledged() bool {
	queued := -1
	_ = c.raw.Control(func(fd uintptr) {
		if n, err := unix.IoctlGetInt(int(fd), unix.SIOCOUTQ); err == nil {
			queued = n
		}
	})
	return queued != 0
}
