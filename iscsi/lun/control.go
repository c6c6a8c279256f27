package lun

import (
	"fmt"
	"slices"
	"time"

	"github.com/iserctl/iserctl/block"
)

// How the supervisor and Close start, stop and drain a queue.

// change runs f under the lock, and then whatever f made possible.
func (q *queue) change(f func()) {
	q.mu.Lock()
	f()
	q.pump()
	q.mu.Unlock()
	q.kick()
}

// pumpAll has each queue look again at what it may send.
func (d *Disk) pumpAll() {
	for _, q := range d.queues {
		q.change(func() {})
	}
}

// start sends to the sessions that links have for queue i. Earlier ones are fenced, so this
// is also the moment to give up on a command that no link survives.
func (q *queue) start(links []*link, i int) {
	q.change(func() {
		q.lanes, q.failure = nil, nil
		if slices.ContainsFunc(links, (*link).ended) { // it may hold a write in doubt, and the supervisor comes again
			return
		}
		for _, l := range links {
			q.lanes = append(q.lanes, l.lanes[i])
		}
		q.sole[0] = links[0].soleLanes[i]
		for range q.again.Len() {
			if c := q.again.Pop(); c.linkLosses >= maxLosses && time.Since(c.lostAt) > q.disk.cfg.RecoveryTimeout {
				q.failed(c, fmt.Errorf("it was sent %d times, and each time %w", c.linkLosses, c.Err))
			} else {
				q.again.Push(c)
			}
		}
	})
}

// sending reports whether a session has commands of this queue.
func (q *queue) sending() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.inFlight > 0
}

// stop sends nothing more until the next start.
func (q *queue) stop() { q.change(func() { q.lanes = nil }) }

// fail ends every request with err, now and until the next start.
func (q *queue) fail(err error) { q.change(func() { q.lanes, q.failure = nil, err }) }

// drain refuses new requests, and returns a channel that is closed when no old one is left.
func (q *queue) drain() <-chan struct{} {
	emptied := make(chan struct{})
	q.change(func() {
		q.refusal, q.emptied = block.ErrShutdown, emptied
		q.checkEmptied()
	})
	return emptied
}

func (q *queue) checkEmptied() {
	if q.emptied != nil && q.stats.InFlight == 0 {
		close(q.emptied)
		q.emptied = nil
	}
}
