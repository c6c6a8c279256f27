//go:build cgo

package rdmacore

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/iserctl/iserctl/internal/base/reap"
	"github.com/iserctl/iserctl/verbs"
	"github.com/iserctl/iserctl/verbs/rdmacore/internal/ibv"
)

// closeGrace is how long an orderly Close waits for posted work, and how long any
// Close waits for a handshake to give up.
const closeGrace = time.Second

// conn is a connection. Its goroutine, run, alone calls the Handler, unless it lends
// that work and waits (serve.go), and frees what the connection has.
type conn struct {
	*endpoint
	cfg     verbs.Config
	handler verbs.Handler

	// These do not change between Open and the end.
	context                   *ibv.Context
	cq                        *ibv.CQ
	qp                        *ibv.QP
	regions                   []verbs.Region
	messages                  span // the receives, then the Sends
	buffers                   span // one for each region
	arena                     span // the start of cfg.Memory
	receives, sendBuffers     int
	receiveStride, sendStride int

	group  *reap.Group // set before live is closed, if at all
	loan   reap.Loan
	wanted atomic.Bool // a thread has come to the group

	live     chan struct{}   // closed once the handshake has succeeded
	ctx      context.Context // ends with the link
	cancel   context.CancelCauseFunc
	watchers sync.WaitGroup

	registrars registrars
	announced  announcements

	completed []uint64 // scratch for run

	// mu guards the rest. Once ended is set, no method starts work on the device.
	mu           sync.Mutex
	queue        sendQueue
	keyed        map[uint32]*region // by the index in their key, if a peer may invalidate it
	establishing bool
	sending      bool        // the device takes requests
	asleep       bool        // run waits, or is about to
	lent         bool        // the thread of the group does the work
	peerRevokes  bool        // the peer has invalidated a key
	hangup       error       // ends the link once the completions before it are delivered
	closing      *time.Timer // set by an orderly Close
	ended        bool
	cause        error
}

func newConn(e *endpoint, cfg verbs.Config, h verbs.Handler) *conn {
	c := &conn{endpoint: e, cfg: cfg, handler: h, live: make(chan struct{}), keyed: map[uint32]*region{}}
	c.ctx, c.cancel = context.WithCancelCause(context.Background())
	return c
}

func (c *conn) Regions() []verbs.Region { return c.regions }

func (c *conn) wasLive() bool {
	select {
	case <-c.live:
		return true
	default:
		return false
	}
}

func (c *conn) Close(cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case cause != nil || !c.sending:
		c.end(cause)
	case c.closing == nil:
		c.closing = time.AfterFunc(closeGrace, func() { c.Close(errClosed) })
		c.flush()
		c.wake()
	}
}

// end stops all work, and has run take the connection down. The caller holds mu.
func (c *conn) end(cause error) {
	if c.ended {
		return
	}
	if c.closing != nil {
		c.closing.Stop()
		cause = nil
	}
	c.wake()
	c.ended, c.sending, c.cause = true, false, cause
	c.cancel(cause)
}

// hangUp is end for a cause on the device's side. What has arrived is still
// delivered: a peer's last message comes just before its disconnect. The caller holds mu.
func (c *conn) hangUp(cause error) {
	if c.hangup == nil {
		c.hangup, c.sending = cause, false
		c.wake()
	}
}

// wake makes run look at the state again. The caller holds mu.
func (c *conn) wake() {
	if !c.asleep || c.ended {
		return
	}
	if c.asleep = false; c.lent {
		c.loan.Wake()
	} else {
		c.cq.Wake()
	}
}

// refusal returns why no more work is taken, or nil. The caller holds mu.
func (c *conn) refusal() error {
	switch {
	case c.cause != nil:
		return c.cause
	case c.ended || c.closing != nil:
		return errClosed
	}
	return nil
}

func (c *conn) run() {
	select {
	case <-c.live:
		c.Close(c.serve())
	case <-c.ctx.Done():
	}
	// Nothing changes cause or live after the end.
	if c.wasLive() {
		c.disconnect()
	} else {
		c.abandon()
	}
	c.handler.Closed(c.cause)
}

func (c *conn) disconnect() {
	c.watchers.Wait()
	if c.cause != nil {
		c.qp.Halt()
	}
	c.id.Disconnect()
	c.qp.Halt()
	c.releaseKeys()
	c.releaseRest()
}

// abandon takes down a connection that has never carried work. The kernel does
// not let go of an iWARP handshake before its own timeout, so that may outlast Closed.
func (c *conn) abandon() {
	c.releaseKeys()
	released := make(chan struct{})
	go func() {
		c.watchers.Wait()
		c.releaseRest()
		close(released)
	}()
	select {
	case <-released:
	case <-time.After(closeGrace):
	}
}
