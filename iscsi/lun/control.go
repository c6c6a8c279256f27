package lun

import (
	"fmt"
	"time"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/scsi"
)

// How the supervisor and Close start, stop and drain a queue.

// probeSlots is how many of a session's slots are kept from requests.
const probeSlots = 1

// change runs f under the lock, and then whatever f made possible.
func (q *queue) change(f func()) {
	q.mu.Lock()
	f()
	q.pump()
	q.mu.Unlock()
	q.kick()
}

// start sends to a new session. The old one is fenced, so this is also the moment
// to give up on a command that no link survives.
func (q *queue) start(s *iscsi.Session, address scsi.LUN) {
	q.change(func() {
		q.session, q.address, q.failure = s, address, nil
		q.throttle = newThrottle(depthOf(s))
		for range q.again.Len() {
			if c := q.again.Pop(); c.linkLosses >= maxLosses && time.Since(c.lostAt) > q.disk.cfg.RecoveryTimeout {
				q.failed(c, fmt.Errorf("it was sent %d times, and each time %w", c.linkLosses, c.Err))
			} else {
				q.again.Push(c)
			}
		}
	})
}

func depthOf(s *iscsi.Session) int { return max(s.Limits().Depth-probeSlots, 1) }

// sending reports whether the session has commands of this queue.
func (q *queue) sending() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.inFlight > 0
}

// stop sends nothing more until the next start.
func (q *queue) stop() { q.change(func() { q.session = nil }) }

// fail ends every request with err, now and until the next start.
func (q *queue) fail(err error) { q.change(func() { q.session, q.failure = nil, err }) }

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
