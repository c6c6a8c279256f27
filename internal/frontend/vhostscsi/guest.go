package vhostscsi

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/internal/frontend/vhost"
)

// flushRepeats is more than a driver repeats a failed flush by itself.
const flushRepeats = 8

// guest is the Device on one connection, and one client of the Disk. It owns the
// flushes of all its queues, so that it hears of lost writes once and not on each.
type guest struct {
	*Device
	queues  [maxRequestQueues]atomic.Pointer[requestQueue]
	passing chan struct{} // has an item for each command that is passing through

	wrote       atomic.Bool
	missedFlush atomic.Bool
	// completing holds Close back, which may follow a flush's completion at once, until missedFlush is set.
	completing sync.RWMutex
	// failFlushes counts the flushes that are yet to fail for a loss that was reported.
	// Without a write in between they are repeats, whose success would hide the loss.
	failFlushes atomic.Int32
}

func (d *Device) connect() vhost.Session {
	g := &guest{Device: d, passing: make(chan struct{}, maxPassing)}
	d.disk.Join(g)
	return g
}

func (g *guest) Close() (lostWrites bool) {
	g.completing.Lock()
	how := block.Departure{Wrote: g.wrote.Load(), MissedFlush: g.missedFlush.Load()}
	g.completing.Unlock()
	if g.disk.Leave(g, how); !g.ending.Load() || g.disk.Geometry().ReadOnly {
		return false
	}
	// The Disk's own last flush meets any other failure again.
	err := block.Do(g.disk, block.Request{Op: block.OpFlush})
	if lostWrites = errors.Is(err, block.ErrWritesLost); lostWrites {
		g.loss.Store(&err)
	}
	return lostWrites
}

func (g *guest) Serve(ctx context.Context, ring *vhost.Queue) {
	switch ring.Index {
	case controlQueue:
		defer g.driverStarted(ring.Features)()
		g.serveControl(ring)
	case eventQueue:
		g.serveEvents(ctx, ring)
	default:
		q := newRequestQueue(g, ring)
		g.queues[q.number].Store(q)
		q.serve()
	}
}

// noteWrite leaves the shared fields alone on the steady path.
func (g *guest) noteWrite() {
	if !g.wrote.Load() {
		g.wrote.Store(true)
	}
	if g.failFlushes.Load() != 0 {
		g.failFlushes.Store(0)
	}
}

// flush ignores the range and the IMMED bit: it makes all writes durable before it answers.
func (c *command) flush() {
	g, ring := c.queue.guest, c.queue.ring
	if ring.LostWrites() {
		if g.failFlushes.Store(flushRepeats); c.finish(failureOf(block.ErrWritesLost)) {
			ring.ForgetLostWrites()
		}
		return
	}
	if g.failFlushes.Load() > 0 {
		g.failFlushes.Add(-1)
		c.finish(failureOf(block.ErrWritesLost))
		return
	}
	c.request = block.Request{Op: block.OpFlush, Owner: g, Tag: uint64(c.queue.number)<<16 | uint64(c.chain.Head)}
	c.queue.lane.Submit(&c.request)
}

// Complete takes back a flush.
func (g *guest) Complete(r *block.Request, err error) {
	q := g.queues[r.Tag>>16].Load()
	if errors.Is(err, block.ErrWritesLost) {
		g.failFlushes.Store(flushRepeats)
	}
	g.completing.RLock()
	if !q.commands[uint16(r.Tag)].finish(failureOf(err)) && err != nil {
		g.missedFlush.Store(true)
	}
	g.completing.RUnlock()
	q.ring.Notify()
}

func (*guest) BatchEnd() {}
