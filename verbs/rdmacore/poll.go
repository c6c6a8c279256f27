//go:build cgo

package rdmacore

import (
	"cmp"
	"fmt"

	"github.com/iserctl/iserctl/internal/base/spin"
	"github.com/iserctl/iserctl/verbs"
	"github.com/iserctl/iserctl/verbs/rdmacore/internal/ibv"
)

// receiveBit marks the ID of a receive, whose other bits are its index.
const receiveBit = 1 << 63

func (c *conn) gatherReceive(i int) {
	c.qp.Receive(receiveBit|uint64(i), c.messages.mr.Range(c.receiveBuffer(i)))
}

// look delivers one batch of completions, and is done once the link has ended. If it finds
// nothing and maySleep, the next completion gives the channel input, and wake works.
func (c *conn) look(maySleep bool) spin.Outcome {
	// Whatever came before a hangup is in the queue by the time of the next poll.
	ended, hangup := c.rise()
	if ended {
		return spin.Done
	}
	batch, err := c.cq.Poll(maySleep)
	if err != nil {
		c.Close(cmp.Or(hangup, err))
		return spin.Done
	}
	if !c.deliver(batch) && c.settle(hangup, maySleep) {
		return spin.Nothing
	}
	return spin.More
}

func (c *conn) rise() (ended bool, hangup error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.asleep = false
	return c.ended, c.hangup
}

// settle follows a poll that found nothing, and reports whether there is nothing to do.
// hangup is the one that was known before that poll.
func (c *conn) settle(hangup error, maySleep bool) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if hangup != nil || c.closing != nil && c.queue.Len() == 0 {
		c.end(hangup)
	}
	idle := !c.ended && c.hangup == nil && !c.queue.canRetire() && len(c.registrars.killed) == 0
	c.asleep = idle && maySleep
	return idle
}

// deliver hands a batch to the Handler, and reports whether there was anything to do.
func (c *conn) deliver(batch []ibv.Completion) bool {
	good := c.account(batch)
	called := false
	for _, id := range c.completed {
		if c.heard() {
			c.handler.Completed(id)
			called = true
		}
	}
	for i := range batch[:good] {
		if done := &batch[i]; done.ID()&receiveBit != 0 && c.heard() {
			c.receive(done)
			called = true
		}
	}
	if called {
		c.handler.BatchEnd()
	}
	if good < len(batch) {
		c.fail(&batch[good])
	} else if err := c.qp.PostReceives(); err != nil {
		c.lose(err)
	}
	return len(batch) > 0 || called
}

// account applies the completions up to the first failure, and returns their number.
func (c *conn) account(batch []ibv.Completion) (good int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for ; good < len(batch) && batch[good].Status() == 0; good++ {
		if done := &batch[good]; done.ID()&receiveBit == 0 {
			c.queue.succeeded(done.ID())
		} else if key := done.Invalidated(); key != 0 {
			c.peerRevokes = true
			if r := c.keyed[key>>tagBits]; r != nil {
				r.revoked()
			}
		}
	}
	stalled := c.queue.onDevice == c.cfg.SendQueue || !c.sendBufferIsFree(c.queue.sends)
	c.completed = c.retire(c.completed[:0])
	if stalled {
		c.flush()
	}
	return good
}

// heard reports whether the Handler still wants events.
func (c *conn) heard() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.refusal() == nil
}

func (c *conn) receive(done *ibv.Completion) {
	i := int(done.ID() &^ receiveBit)
	msg := c.receiveBuffer(i)[:done.Len():done.Len()]
	if err := c.handler.Received(msg, verbs.Key(done.Invalidated())); err != nil {
		c.Close(err)
	}
	c.gatherReceive(i)
}

// fail ends the link for a failed completion.
func (c *conn) fail(done *ibv.Completion) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch status := done.Status(); {
	case status == ibv.Flushed:
		c.end(cmp.Or(c.hangup, errFlushed))
	case done.ID()&receiveBit != 0:
		c.end(fmt.Errorf("receive a message: %w", status))
	case status == ibv.RetriesRanOut:
		c.end(c.failure(done.ID(), fmt.Errorf("the peer does not answer: %w", status)))
	default:
		c.end(c.failure(done.ID(), status))
	}
}
