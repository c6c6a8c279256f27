//go:build cgo

package rdmacore

import (
	"fmt"

	"github.com/iserctl/iserctl/internal/base/fifo"
	"github.com/iserctl/iserctl/verbs"
)

// sendQueue is the queue in front of the device's. A request stays in it from
// Post until it is known to have succeeded. Requests are numbered in order, and
// the number is their ID in the device.
type sendQueue struct {
	fifo.Queue[request]
	first    uint64 // the number of the oldest
	started  int    // how many, from the oldest, have been started
	settled  int    // how many of those the device is done with
	finished uint64 // the device is done with all below this number but Reads
	fenced   bool   // a request that we did ourselves had a fence
	onDevice int    // entries of the device's queue that are taken

	// Sends are numbered too, and take turns in the pinned buffers.
	sends, sendsDone uint64
	spare            [][]byte // for Sends that find their pinned buffer taken
}

// request is a work request in the queue.
type request struct {
	op            verbs.Op
	signal, fence bool
	onDevice      bool // it was started as a request to the device, not done by us
	reading       bool // it is a Read that has not completed
	waiting       bool // a registrar has yet to do it
	id            uint64
	region        *region
	remoteKey     uint32
	remoteAddr    uint64

	send    uint64 // the number of a Send
	message []byte
	keyAt   int  // where the key of region goes in message
	spilled bool // message is a spare buffer, not yet the pinned one
}

func (c *conn) Post(chain []verbs.WR) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.refusal(); err != nil {
		return err
	}
	for i := range chain {
		if err := c.enqueue(&chain[i]); err != nil {
			c.end(fmt.Errorf("work request %d: %w", chain[i].ID, err))
			return c.cause
		}
	}
	return nil
}

func (c *conn) enqueue(wr *verbs.WR) error {
	q := &c.queue
	// What has not been started cannot have been answered. One more is for a Nudge.
	if q.Len()-q.started > c.cfg.SendQueue {
		return fmt.Errorf("more than %d requests are outstanding", c.cfg.SendQueue)
	}
	req := request{op: wr.Op, signal: wr.Signal, fence: wr.Fence, id: wr.ID, remoteKey: uint32(wr.RemoteKey), remoteAddr: wr.RemoteAddr}
	switch wr.Op {
	case verbs.OpSend:
		if err := c.copyMessage(&req, wr.Local); err != nil {
			return err
		} else if wr.KeyAt == 0 {
			q.Push(req)
			return nil
		}
		if req.keyAt = wr.KeyAt; req.keyAt < 0 || req.keyAt > len(req.message)-keyLen {
			return fmt.Errorf("a Send of %d bytes has no room for a key at %d", len(req.message), req.keyAt)
		}
	case verbs.OpWrite, verbs.OpRead, verbs.OpRegister, verbs.OpInvalidate:
	default:
		return fmt.Errorf("the rdma-core provider has no operation %d", wr.Op)
	}
	if req.region, _ = wr.Region.(*region); req.region == nil || req.region.conn != c {
		return fmt.Errorf("operation %d needs a region of this connection", wr.Op)
	}
	queued, err := req.region.admit(&req, q.first+uint64(q.Len()))
	if queued {
		q.Push(req)
	}
	return err
}

func (c *conn) copyMessage(req *request, parts [][]byte) error {
	q, n := &c.queue, 0
	for _, part := range parts {
		n += len(part)
	}
	if n > c.cfg.SendLen {
		return fmt.Errorf("a Send of %d bytes is longer than the connection's %d", n, c.cfg.SendLen)
	}
	req.send, req.spilled = q.sends, !c.sendBufferIsFree(q.sends)
	q.sends++
	if !req.spilled {
		req.message = c.sendBuffer(req.send)[:0]
	} else if last := len(q.spare) - 1; last >= 0 {
		req.message, q.spare = q.spare[last][:0], q.spare[:last]
	}
	for _, part := range parts {
		req.message = append(req.message, part...)
	}
	return nil
}

func (c *conn) sendBufferIsFree(send uint64) bool {
	return send-c.queue.sendsDone < uint64(c.sendBuffers)
}

func (c *conn) Kick() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.flush()
}

// nudgeKey is what the soft iWARP driver itself puts in an empty Write. The
// receiver does not check it (RFC 5041, 5.2).
const nudgeKey = 1

// Nudge is for the soft iWARP driver as a peer. It does not notice bytes that
// arrive while it accepts until more follow.
func (c *conn) Nudge() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.device.IWARP && c.request == nil && c.sending && c.refusal() == nil && c.queue.started == c.queue.Len() {
		c.queue.Push(request{op: verbs.OpWrite, remoteKey: nudgeKey})
		c.flush()
	}
}
