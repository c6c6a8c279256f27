//go:build cgo

package rdmacore

import (
	"fmt"

	"github.com/iserctl/iserctl/verbs"
	"github.com/iserctl/iserctl/verbs/rdmacore/internal/ibv"
)

// signalEvery makes a long batch give its credits back in parts.
const signalEvery = 32

// flush starts as many requests as there are credits for, in one call to the
// device. The last of them is always signalled, so every credit comes back and
// every request that we do ourselves has a completion to wait for. The caller holds mu.
func (c *conn) flush() {
	q := &c.queue
	if !c.sending || q.started == q.Len() {
		return
	}
	for ; q.started < q.Len() && q.onDevice < c.cfg.SendQueue; q.started++ {
		req, number := q.At(q.started), q.first+uint64(q.started)
		if req.waiting || req.spilled && !c.moveToPinned(req) {
			break
		}
		if err := c.start(req, number); err != nil {
			c.end(fmt.Errorf("work request %d: %w", req.id, err))
			return
		}
		if req.onDevice {
			q.onDevice++
		}
		c.fence(req)
		req.reading = req.op == verbs.OpRead
		if req.signal || req.reading || number%signalEvery == 0 {
			c.qp.Signal()
		}
	}
	c.qp.Signal()
	if number, err := c.qp.Post(); err != nil {
		c.hangUp(c.failure(number, err))
	} else if q.canRetire() {
		c.wake()
	}
}

// fence gives the device the fence of req. That of a request which it never sees
// goes to the next Send or Write, since only those could show the difference.
func (c *conn) fence(req *request) {
	q := &c.queue
	switch {
	case !req.onDevice:
		q.fenced = q.fenced || req.fence
	case req.fence, q.fenced && (req.op == verbs.OpSend || req.op == verbs.OpWrite):
		c.qp.Fence()
		q.fenced = false
	}
}

func (c *conn) moveToPinned(req *request) bool {
	if !c.sendBufferIsFree(req.send) {
		return false
	}
	c.queue.spare = append(c.queue.spare, req.message)
	req.message, req.spilled = append(c.sendBuffer(req.send)[:0], req.message...), false
	return true
}

// start gathers req for the device, or does it here.
func (c *conn) start(req *request, number uint64) (err error) {
	switch {
	case req.region != nil:
		req.onDevice, err = req.region.start(req, number)
		return err
	case req.op == verbs.OpSend:
		c.qp.Send(number, c.messages.mr.Range(req.message), req.remoteKey)
	default: // a Nudge
		c.qp.Write(number, ibv.Range{}, req.remoteKey, 0)
	}
	req.onDevice = true
	return nil
}

// succeeded takes in a completion. It vouches for all earlier requests but Reads,
// because the soft iWARP driver lets later requests complete before those.
func (q *sendQueue) succeeded(number uint64) {
	q.finished = max(q.finished, number+1)
	if i := number - q.first; i < uint64(q.started) {
		q.At(int(i)).reading = false
	}
}

// canSettle reports whether the device is done with the oldest request that is not settled.
func (q *sendQueue) canSettle() bool {
	if q.settled == q.started {
		return false
	}
	req := q.At(q.settled)
	return !req.reading && (q.first+uint64(q.settled) < q.finished || !req.onDevice)
}

// canPop reports whether the oldest request has succeeded.
func (q *sendQueue) canPop() bool { return q.settled > 0 && !q.At(0).waiting }

// canRetire reports whether retire has work in the queue.
func (q *sendQueue) canRetire() bool { return q.canSettle() || q.canPop() }

// retire takes out the requests that have succeeded, and appends the IDs of the
// signalled ones to ids. It goes in two passes, so that a key which is slow to die
// holds back neither credits nor the death of later keys. The caller holds mu.
func (c *conn) retire(ids []uint64) []uint64 {
	q := &c.queue
	for ; !c.ended && q.canSettle(); q.settled++ {
		req := q.At(q.settled)
		if req.onDevice {
			q.onDevice--
		}
		switch req.op {
		case verbs.OpSend:
			q.sendsDone++
		case verbs.OpInvalidate:
			if err := req.region.invalidated(req, q.first+uint64(q.settled)); err != nil {
				c.end(fmt.Errorf("work request %d: %w", req.id, err))
				return ids
			}
		}
	}
	for !c.ended && q.canPop() {
		if req := q.Pop(); req.signal {
			ids = append(ids, req.id)
		}
		q.first++
		q.started--
		q.settled--
	}
	ids = append(ids, c.registrars.killed...)
	c.registrars.killed = c.registrars.killed[:0]
	return ids
}

// failure names the request of that number in err. The caller holds mu.
func (c *conn) failure(number uint64, err error) error {
	if i := number - c.queue.first; i < uint64(c.queue.started) {
		return fmt.Errorf("work request %d: %w", c.queue.At(int(i)).id, err)
	}
	return err
}
