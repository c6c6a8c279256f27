package vhostscsi

import (
	"context"
	"sync/atomic"

	"github.com/iserctl/iserctl/internal/frontend/vhost"
	"github.com/iserctl/iserctl/internal/frontend/vhostdisk"
)

// flushRepeats is more than a driver repeats a failed flush by itself.
const flushRepeats = 8

// guest is the Device on one connection.
type guest struct {
	*Device
	*vhostdisk.Client
	queues  [maxRequestQueues]atomic.Pointer[requestQueue]
	passing chan struct{} // has an item for each command that is passing through
}

func (d *Device) connect() vhost.Session {
	g := &guest{Device: d, passing: make(chan struct{}, maxPassing)}
	g.Client = vhostdisk.Join(d.disk, &d.Logout, flushRepeats, g.answerFlush)
	return g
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

// flush ignores the range and the IMMED bit: it makes all writes durable before it answers.
func (c *command) flush() {
	q := c.queue
	q.Flush(q.ring, q.lane, &c.request, uint64(q.number)<<16|uint64(c.chain.Head))
}

func (g *guest) answerFlush(tag uint64, err error) (delivered bool) {
	q := g.queues[tag>>16].Load()
	defer q.ring.Notify()
	return q.commands[uint16(tag)].finish(failureOf(err))
}
