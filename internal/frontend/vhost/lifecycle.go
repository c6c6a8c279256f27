package vhost

import (
	"context"
	"errors"
	"math"
	"runtime/debug"
	"slices"
	"time"

	"github.com/iserctl/iserctl/internal/base/poll"
	"github.com/iserctl/iserctl/internal/base/spin"
)

var errNoRings = errors.New("it has no size, or its rings are not aligned inside the guest's memory")

// newQueue finds a queue's rings, and where the last to serve them left off.
func newQueue(c *conn, index int) (*Queue, error) {
	r, event := &c.rings[index], 0
	if c.features&FeatureEventIndex != 0 {
		event = eventLen
	}
	q := &Queue{
		Index: index, Size: r.size, Features: c.features, Sealed: c.memory.isSealed(), Covered: c.memory.isCovered(),
		conn: c, ring: r, freed: make(chan struct{}, 1), chains: make([]Chain, r.size), nextAvail: r.base,
		desc:  c.memory.ring(r.desc, r.size*descLen, 1),
		avail: c.memory.ring(r.avail, ringHeaderLen+r.size*availLen+event, 2),
		used:  c.memory.ring(r.used, ringHeaderLen+r.size*usedLen+event, 4),
	}
	if r.size == 0 || q.desc == nil || q.avail == nil || q.used == nil {
		return nil, errNoRings
	}
	var err error
	if q.log, err = c.inflight.log(index, r.size); err != nil {
		return nil, err
	}
	kick, err := r.kick.SyscallConn()
	if err != nil {
		return nil, err
	}
	// The poller reports each write to the eventfd, so its count is never read.
	q.kick = spin.Reading(kick, q.look)
	q.kick.Due = func() bool { return q.look(0, false) == spin.Done }
	return q, errors.Join(r.kick.SetReadDeadline(time.Time{}), q.resume())
}

func (q *Queue) resume() (err error) {
	err = errFault
	defer q.conn.survive(debug.SetPanicOnFault(true))
	q.nextUsed = load16(q.used[ringIndexAt:])
	q.toldUsed = q.nextUsed
	storePair(q.used, 0, q.nextUsed) // no flag may keep the guest from kicking
	if q.log == nil {
		return nil
	}
	open, err := q.log.recover(q.nextUsed)
	// A front end that has lost its back end cannot know the base. Each chain that was taken is used or open.
	q.redo, q.nextAvail = open, q.nextUsed+uint16(len(open))
	return err
}

func (q *Queue) start() {
	q.ctx, q.cancel = context.WithCancel(q.conn.ctx)
	q.busy.Go(func() {
		defer spin.Watch()()
		q.conn.session.Serve(q.ctx, q)
	})
	q.ring.call.signal() // the last process may have died before it could
}

// stop waits for the open chains, and returns the next entry of the available ring.
func (q *Queue) stop() uint16 {
	q.cancel()
	_ = q.ring.kick.SetReadDeadline(longAgo) // newQueue has seen that this works
	q.busy.Wait()
	q.Notify()
	q.mu.Lock()
	defer q.mu.Unlock()
	q.desc, q.avail, q.used, q.log = nil, nil, nil, nil
	return q.nextAvail
}

// Settle waits until every chain that the guest has made available by now, on the queues
// from first on, is completed. It fails if one of those stops running first, or if q
// stops while one of those has yet to run.
func (q *Queue) Settle(first int) bool {
	marks := map[*Queue]uint64{}
	for i := first; i < len(q.conn.rings); i++ {
		r := &q.conn.rings[i]
		var other *Queue
		// QEMU enables the first queue before the others, and disables it first too.
		if !poll.Until(q.ctx, math.MaxInt64, func() bool {
			other = r.queue.Load()
			return other != nil || !r.started.Load()
		}) {
			return false
		}
		if other != nil {
			marks[other] = other.mark()
		}
	}
	for other, mark := range marks {
		poll.Until(q.conn.ctx, math.MaxInt64, func() bool { return other.hasPassed(mark) || other.ring.queue.Load() != other })
		if !other.hasPassed(mark) {
			return false
		}
	}
	return q.conn.ctx.Err() == nil
}

// mark returns the order of the first chain that is not available yet.
func (q *Queue) mark() uint64 {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.avail == nil {
		return math.MaxUint64
	}
	return q.taken + uint64(q.backlog())
}

func (q *Queue) hasPassed(mark uint64) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.taken >= mark && !slices.ContainsFunc(q.chains, func(c Chain) bool { return c.open && c.order < mark })
}
