package iwarp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/iserctl/iserctl/internal/wire/sock"
	"github.com/iserctl/iserctl/internal/wire/wirebuf"
	"github.com/iserctl/iserctl/verbs"
)

// phase is how far a connection is in its life. It only ever rises.
type phase uint8

const (
	opened       phase = iota
	establishing       // MPA is under way
	running
	draining // after an orderly Close: what is queued may still leave
	drained  // our FIN is out, and the peer's is awaited
	ended
)

// conn is one iWARP connection.
type conn struct {
	// endpoint, raw and sock change under mu if the handshake connects again.
	endpoint
	raw       syscall.RawConn
	sock      *sock.Conn // on raw
	handler   verbs.Handler
	keys      keyTable
	regions   []verbs.Region
	regionLen int
	sendLen   int

	rx        receiver    // the receiving goroutine's
	tx        transmitter // the token holder's
	receiving sync.WaitGroup
	wake      chan struct{} // tells the writer to look at the phase and the token
	dead      atomic.Bool   // the phase is ended
	accesses  atomic.Uint64 // by the peer, to any region
	drain     sock.Drain

	// mu guards what follows. It is never held across a Handler call, a copy
	// to or from a region, or a read or write of the socket.
	mu    sync.Mutex
	phase phase
	spoke bool  // we have begun our part of MPA
	cause error // for Handler.Closed
	// fault is set if the receiver or the handshake ended the link.
	fault         error
	drainTimer    *time.Timer
	stopHandshake context.CancelFunc

	token token
	dirty bool  // there may be something to stage
	empty ready // the empty message that is to go before all work
	// mayTransmit is false until the accepting side has had an FPDU (RFC 5044, 7.1.2).
	mayTransmit bool
	ird, ord    int

	work        ring[work]
	spareSends  [][]byte      // a stack, so that the same few stay in the cache
	responses   ring[message] // to the peer's Reads
	reads       ring[read]    // of ours that await their data
	readyReads  int           // 1 while our ready message awaits its Read Response, which comes before theirs
	readsDone   uint64
	completions ring[completion]
	delivering  bool // a goroutine is calling Handler.Completed
}

// work is a posted request.
type work struct {
	op            verbs.Op
	signal, fence bool
	id            uint64
	region        *region
	remoteKey     verbs.Key
	remoteAddr    uint64
	local         [maxSGE][]byte // of a Send, local[0] is from spareSends
	tail          *wirebuf.Tail
}

// read is a Read of ours that is on the wire.
type read struct {
	region     *region
	window     verbs.Window
	invalidate bool
}

// completion is a signalled request that has run.
type completion struct {
	id    uint64
	after uint64 // it is due when readsDone reaches this
}

func newConn(e *endpoint, cfg verbs.Config, h verbs.Handler) (*conn, error) {
	if err := checkConfig(&cfg); err != nil {
		return nil, err
	}
	raw, err := e.tcp.SyscallConn()
	if err != nil {
		return nil, err
	}
	c := &conn{
		endpoint: *e, raw: raw, sock: sock.Wrap(raw, e.tcp.RemoteAddr()), handler: h,
		regionLen: cfg.RegionLen, sendLen: cfg.SendLen,
		wake:        make(chan struct{}, 1),
		work:        newRing[work](cfg.SendQueue),
		spareSends:  make([][]byte, cfg.SendQueue),
		responses:   newRing[message](maxReads),
		reads:       newRing[read](maxReads),
		completions: newRing[completion](cfg.SendQueue + maxReads),
	}
	slab := make([]byte, cfg.SendQueue*cfg.SendLen)
	for i := range c.spareSends {
		c.spareSends[i], slab = slab[:0:cfg.SendLen], slab[cfg.SendLen:]
	}
	c.keys = newKeyTable(c, cfg.Regions)
	for i := range c.keys.regions {
		c.regions = append(c.regions, &c.keys.regions[i])
	}
	c.rx.init(c, cfg.ReceiveLen)
	c.tx.buf = make([]byte, stageLen)
	return c, nil
}

func (c *conn) Regions() []verbs.Region { return c.regions }

func (c *conn) Post(chain []verbs.WR) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.phase > running {
		return c.endErrorLocked()
	}
	for i := range chain {
		if err := c.enqueueOrFail(&chain[i]); err != nil {
			return err
		}
	}
	c.dirty = true
	return nil
}

func (c *conn) enqueueOrFail(wr *verbs.WR) error {
	err := c.enqueue(wr)
	if err != nil {
		err = failedWork(wr.ID, err)
		c.failLocked(err)
	}
	return err
}

func failedWork(id uint64, err error) error { return fmt.Errorf("work request %d failed: %w", id, err) }

func (c *conn) enqueue(wr *verbs.WR) error {
	r, err := c.check(wr)
	if err != nil {
		return err
	}
	if c.work.full() {
		return fmt.Errorf("the send queue is full at %d requests", c.work.Len())
	}
	w := c.work.Add()
	w.op, w.signal, w.fence, w.id = wr.Op, wr.Signal, wr.Fence, wr.ID
	w.region, w.remoteKey, w.remoteAddr = r, wr.RemoteKey, wr.RemoteAddr
	switch {
	case wr.Op == verbs.OpSend:
		top := len(c.spareSends) - 1
		w.local[0], c.spareSends = c.spareSends[top], c.spareSends[:top]
		for _, b := range wr.Local {
			w.local[0] = append(w.local[0], b...)
		}
	case r == nil:
		copy(w.local[:], wr.Local)
	}
	return nil
}

// check refuses a malformed request, and returns the region that it uses.
func (c *conn) check(wr *verbs.WR) (*region, error) {
	switch {
	case wr.Op < verbs.OpSend || wr.Op > verbs.OpInvalidate:
		return nil, fmt.Errorf("unknown operation %d", wr.Op)
	case wr.Op == verbs.OpSend:
		if n := listLen(wr.Local); n > c.sendLen {
			return nil, fmt.Errorf("a Send of %d bytes is longer than the %d configured", n, c.sendLen)
		}
		return nil, nil
	case wr.Op == verbs.OpWrite && wr.Region == nil:
		if len(wr.Local) > maxSGE {
			return nil, fmt.Errorf("a Write has %d elements, and the most is %d", len(wr.Local), maxSGE)
		}
		return nil, nil
	}
	if r, ok := wr.Region.(*region); ok && r.conn == c {
		return r, nil
	}
	return nil, errors.New("it needs a region of this connection")
}

func listLen(list [][]byte) int {
	n := 0
	for _, b := range list {
		n += len(b)
	}
	return n
}

// Nudge does nothing on the accepting side, whose peer cannot have the fault.
func (c *conn) Nudge() {
	c.mu.Lock()
	if c.request == nil && c.phase == running {
		c.empty, c.dirty = cmp.Or(c.empty, readyWrite), true
	}
	c.mu.Unlock()
	c.Kick()
}

// deliver reports the completions that are due, and whether there were any. One
// goroutine delivers at a time, which keeps their order; any other leaves its
// share to that one. The caller holds c.mu, which is released during the calls.
func (c *conn) deliver() bool {
	if c.delivering {
		return false
	}
	for c.phase != ended && !c.completions.empty() && c.completions.front().after <= c.readsDone {
		id := c.completions.front().id
		c.dirty = c.dirty || c.completions.full() // work may wait for the room
		c.completions.Drop()
		c.delivering = true
		c.mu.Unlock()
		c.handler.Completed(id)
		c.mu.Lock()
	}
	delivered := c.delivering
	c.delivering = false
	return delivered
}

// endError returns why the connection takes no more work.
func (c *conn) endError() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.endErrorLocked()
}

func (c *conn) endErrorLocked() error {
	if c.cause != nil {
		return c.cause
	}
	return net.ErrClosed
}
