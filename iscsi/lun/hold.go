package lun

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/iserctl/iserctl/block"
)

// holdPoll is how often Hold looks for the end of the writes before it. They do not
// announce it, so that they cost nothing more while there is no Hold.
const holdPoll = 200 * time.Microsecond

// Hold runs f while nothing else that goes through the Disk can change the size bytes at
// off. It first waits for the pending writes, trims and zeroings that touch them, on every
// queue, and keeps new ones waiting until f returns. Reads and other blocks are not held up.
//
// Only requests on the Queue that f gets pass, and f must wait for them. Commands of
// Do that change blocks all count as touching these, so f must run none. One Hold runs
// at a time. ctx ends the wait for f's turn.
func (d *Disk) Hold(ctx context.Context, off, size int64, f func(block.Queue) error) error {
	if off < 0 || size <= 0 || size > d.size.Load()-off {
		return invalid("%d bytes at offset %d are not inside a disk of %d", size, off, d.size.Load())
	}
	if err := d.holds.turn.take(ctx); err != nil {
		return err
	}
	defer d.holds.turn.release()
	for _, q := range d.queues {
		q.change(func() { q.held.off, q.held.end = off, off+size })
		defer q.change(q.unpark)
	}
	for d.holds.directWrites.Load() > 0 || slices.ContainsFunc(d.queues, (*queue).changesHeld) {
		if !sleep(ctx, holdPoll) {
			return context.Cause(ctx)
		}
	}
	return f(holderQueue{d.queues[0]})
}

// holds orders the calls of Hold, among themselves and against the writes of Do.
type holds struct {
	turn         turn // taken while a Hold runs
	directWrites atomic.Int64
}

// beginDirectWrite waits until no Hold runs, and keeps the next one waiting until endDirectWrite.
func (h *holds) beginDirectWrite(ctx context.Context) error {
	select {
	case h.turn <- struct{}{}: // a free turn goes before a context that has ended
	default:
		if err := h.turn.take(ctx); err != nil {
			return err
		}
	}
	h.directWrites.Add(1)
	h.turn.release()
	return nil
}

func (h *holds) endDirectWrite() { h.directWrites.Add(-1) }

// heldRange is a queue's own copy of the bytes of a Hold, under its mutex.
type heldRange struct {
	off, end int64 // both 0 without a Hold
	parked   []*job
}

// stops reports whether r would change held bytes.
func (h *heldRange) stops(r *block.Request) bool {
	return r.Off < h.end && h.off < r.Off+r.Size && (r.Op == block.OpWrite || r.Op == block.OpTrim || r.Op == block.OpWriteZeroes)
}

// park keeps j until the end of the Hold. The caller holds q.mu.
func (q *queue) park(j *job) {
	j.waiting = false
	q.held.parked = append(q.held.parked, j)
}

// unpark ends the Hold. The caller holds q.mu.
func (q *queue) unpark() {
	for _, j := range q.held.parked {
		j.rewind(&q.disk.cache)
		q.waiting.Push(j)
	}
	q.held = heldRange{}
}

// changesHeld reports whether a request from before the Hold can still change held bytes.
func (q *queue) changesHeld() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return slices.ContainsFunc(q.jobs, func(j *job) bool {
		return j.req != nil && (j.pending > 0 || j.waiting && j.err == nil) && q.held.stops(j.req)
	})
}

// holderQueue is a queue as the function of a Hold uses it.
type holderQueue struct{ *queue }

func (q holderQueue) Submit(r *block.Request) { q.submit(r, byHolder) }
