package lun

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/cpu"

	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/scsi"
)

// lane is one queue's use of one session. That queue's mutex guards it.
type lane struct {
	link     *link
	session  *iscsi.Session
	throttle throttle
	inFlight int  // commands
	load     int  // their bytes, and commandCost for each
	unkicked bool // it is in queue.toKick

	_ cpu.CacheLinePad // the lanes of all queues are made in a row
}

const (
	// probeSlots is how many of a session's slots are kept from requests.
	probeSlots = 1
	// commandCost is how many bytes a command without data weighs.
	commandCost = 4096
)

func depthOf(s *iscsi.Session) int { return max(s.Limits().Depth-probeSlots, 1) }

func newLane(l *link, s *iscsi.Session, depth int) *lane {
	return &lane{link: l, session: s, throttle: newThrottle(depth)}
}

func (ln *lane) sent(c *command) {
	c.lane, c.size = ln, c.DataLen()
	ln.inFlight++
	ln.load += c.size + commandCost
	ln.throttle.sent(c)
}

func (ln *lane) returned(c *command) {
	ln.inFlight--
	ln.load -= c.size + commandCost
	ln.throttle.returned(c)
}

// openLanes returns the lanes that may carry commands now.
func (q *queue) openLanes() []*lane {
	if q.lanes != nil && q.disk.exclusive.Load() {
		return q.sole[:]
	}
	return q.lanes
}

// freeLane returns the lane with the least load that has room for the command that is first
// in line, or nil. So a slow path gets less, and a silent one soon nothing. Equal ones take turns.
func (q *queue) freeLane() (best *lane) {
	if !q.disk.health.trusted() || q.disk.narrowing.Load() {
		return nil
	}
	lanes := q.openLanes()
	for i := range lanes {
		ln := lanes[i]
		if len(lanes) > 1 {
			ln = lanes[(q.turn+uint(i))%uint(len(lanes))]
		}
		t := &ln.throttle
		if ln.inFlight < t.depth && (t.writing < t.writeLimit || q.nextOnlyLooks()) && (best == nil || ln.load < best.load) {
			best = ln
		}
	}
	return best
}

// nextOnlyLooks reports whether the command that is first in line is known to send no data.
func (q *queue) nextOnlyLooks() bool {
	if q.again.Len() > 0 {
		return !(*q.again.At(0)).Write
	}
	return q.waiting.Len() > 0 && onlyLooks((*q.waiting.At(0)).op) && (*q.waiting.At(0)).err == nil
}

// openPaths returns the paths of the open lanes.
func (q *queue) openPaths() (paths pathSet) {
	for _, ln := range q.openLanes() {
		paths |= ln.link.path.bit()
	}
	return paths
}

// send hands c to a session: that of the path which it is meant for, full or not, or else ln.
func (q *queue) send(c *command, ln *lane) error {
	if c.via != 0 {
		lanes := q.openLanes()
		if i := slices.IndexFunc(lanes, func(ln *lane) bool { return ln.link.path.bit() == c.via }); i >= 0 {
			ln = lanes[i]
		}
	}
	c.LUN, c.Inline = ln.link.found.address, q.disk.groups.one.Load()
	if err := ln.session.Submit(&c.Task); err != nil {
		q.abandon(ln.link, err)
		return err
	}
	ln.sent(c)
	q.inFlight++
	q.turn++
	if !ln.unkicked {
		ln.unkicked, q.toKick = true, append(q.toKick, ln)
	}
	return nil
}

// abandon has the supervisor leave l, and sends nothing on any lane until then. That
// keeps a write in doubt from going down another path before the fence.
func (q *queue) abandon(l *link, cause error) {
	l.end(cause)
	q.lanes = nil
}

// otherPaths returns those of paths that c could move to.
func (q *queue) otherPaths(c *command, paths *atomic.Uint32) pathSet {
	if q.disk.recoveryStopped.Load() {
		return 0
	}
	return pathSet(paths.Load()) &^ (c.refusedBy | c.lane.link.path.bit())
}

// tryOtherPath sends c, which its path has refused, down one of paths that has not
// done so, and takes the I/O off the first. It reports false if there is none.
func (q *queue) tryOtherPath(c *command, paths *atomic.Uint32) bool {
	if q.otherPaths(c, paths) == 0 { // it keeps its move for when there is one
		return false
	}
	l := c.lane.link
	again := c.refusedBy&l.path.bit() != 0 // no other path took the I/O
	c.refusedBy |= l.path.bit()
	if again {
		return false
	}
	q.abandon(l, cannotServeError{answer: c.Err, lasting: paths == &q.disk.sparePaths})
	q.retry(c, 0)
	return true
}

// cannotServeError is why a link is left that has refused a command which another path may take.
type cannotServeError struct {
	answer  error
	lasting bool // repeating has not helped, so a port in standby is worth a transition
}

func (e cannotServeError) Error() string {
	return "the path cannot serve the LUN: " + e.answer.Error()
}

func (e cannotServeError) Unwrap() error { return e.answer }

// kickSessions has the transports send what the lanes were given. The caller holds q.mu, which this releases.
func (q *queue) kickSessions() {
	var space [MaxPaths]*iscsi.Session
	sessions := space[:0]
	for _, ln := range q.toKick {
		sessions, ln.unkicked = append(sessions, ln.session), false
	}
	clear(q.toKick)
	q.toKick = q.toKick[:0]
	q.mu.Unlock()
	for _, s := range sessions {
		s.Kick()
	}
}

// batchEnd follows the responses on a session of q. The transport sends what they made
// room for on that session, but knows of no other.
func (q *queue) batchEnd() {
	d := q.disk
	shared := d.wasExclusive.Load()
	if !shared && !d.cfg.Spread {
		q.deliver()
		return
	}
	for _, other := range d.queues {
		if other == q || shared && q == d.queues[0] {
			other.deliver()
			other.mu.Lock()
			other.kickSessions()
		}
	}
}

// setExclusive says whether the first session of the first link alone may carry I/O, for all
// queues. When it turns that on, it waits until the other sessions have no commands.
func (d *Disk) setExclusive(ctx context.Context, on bool) error {
	if on {
		d.wasExclusive.Store(true)
	}
	if d.exclusive.Swap(on) != on {
		d.pathNews.send()
		d.pumpAll()
	}
	for on && slices.ContainsFunc(d.queues, (*queue).sendingBesideSole) {
		if !sleep(ctx, time.Millisecond) {
			return context.Cause(ctx)
		}
	}
	return nil
}

// shutOut is setExclusive(true) while others carry I/O beside the first link. It flushes
// them, since no later flush will, and the reservation would refuse theirs.
func (d *Disk) shutOut(ctx context.Context, others []*link) error {
	d.narrowing.Store(true)
	d.pumpAll() // none is still choosing the paths of a flush after this
	defer d.pumpAll()
	defer d.narrowing.Store(false)
	if err := d.setExclusive(ctx, true); err != nil || !d.cache.dirty() {
		return err
	}
	flushed := d.cache.flushed.Load()
	for _, l := range others {
		// The supervisor leaves it at the same time, and logs out only after a flush of its own.
		d.noticeFailedSync(d.unitInUse(l).do(ctx, &iscsi.Task{CDB: scsi.SynchronizeCache(), Slow: true}), flushed)
	}
	return nil
}

func (q *queue) sendingBesideSole() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.inFlight > 0 && q.inFlight > q.sole[0].inFlight
}
