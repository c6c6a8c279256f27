package lun

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/cpu"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/internal/base/fifo"
	"github.com/iserctl/iserctl/internal/base/reap"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/mem"
)

// The way of one request. The functions of this file are in this order.
//
// On the goroutine that submits:
//
//  1. Submit checks it against the geometry, and a write against the caller's tuples
//     (check.go). It then waits in the queue as a job, or beside it during a Hold (hold.go).
//  2. pump, while a session has room, takes the next command: one to repeat, or one
//     that is cut from the first job (command.go), and hands it to that session (lane.go).
//  3. Kick has the transport send all of those at once.
//
// On the goroutine that receives:
//
//  4. done gets the command back, once nothing can reach its memory. It has succeeded,
//     has failed, or goes back to step 2, if need be on a new link (outcome.go).
//  5. retire ends it. After the job's last command, settle asks whether the request has
//     kept its promise (durability.go). If not, it fails or goes back to step 2.
//  6. deliver, at the end of the transport's batch, calls Complete for each finished
//     request, and then BatchEnd for each of their owners.
//
// Step 4 makes room, and so runs step 2 again. A request that fails without a command
// is delivered by the next Kick.

// queue feeds one session on each link. It cuts requests into commands only as a
// session has room, so its memory does not depend on how large they are.
//
// Its mutex is taken before the session's, and is never held across a call of
// an owner or a Kick.
type queue struct {
	_        cpu.CacheLinePad
	disk     *Disk
	index    int
	buffers  *mem.Share
	unkicked atomic.Bool // something was submitted since the last Kick
	reaping  reap.Group

	mu      sync.Mutex
	lanes   []*lane  // one for each link; nil while the queue is stopped
	sole    [1]*lane // takes their place while Disk.exclusive is set
	toKick  []*lane
	turn    uint          // counts the commands sent
	failure error         // if set, whatever is not in the session fails with it
	refusal error         // if set, new requests fail with it
	emptied chan struct{} // if set, closed when no request is left

	waiting  fifo.Queue[*job]
	again    fifo.Queue[*command] // they go before new commands
	inFlight int                  // commands in the sessions
	finished fifo.Queue[*job]     // to be given back by deliver
	stats    Stats
	held     heldRange

	// Ended jobs and commands are used again.
	jobs          []*job // all that were ever made
	spareJobs     []*job
	spareCommands []*command

	watch stopwatch

	_ cpu.CacheLinePad
}

func newQueue(d *Disk, index int) *queue {
	const room = 16 // a shorter list would share a cache line with another queue's
	return &queue{
		disk: d, index: index, buffers: d.arena.NewShare(),
		toKick: make([]*lane, 0, room), spareJobs: make([]*job, 0, room), spareCommands: make([]*command, 0, room),
	}
}

// ReapGroup implements reap.Queue.
func (q *queue) ReapGroup() *reap.Group { return &q.reaping }

// Submit implements block.Queue.
func (q *queue) Submit(r *block.Request) { q.submit(r, byClient) }

// submitter is who a request comes from.
type submitter uint8

const (
	byClient submitter = iota
	byClose            // the Disk's last flush, which is not refused
	byHolder           // the function of a Hold, which does not wait for that
)

// submit queues r, or fails it.
func (q *queue) submit(r *block.Request, by submitter) {
	err := q.disk.check(r)
	bad, isPI := errors.AsType[*PIError](err)
	q.mu.Lock()
	defer q.mu.Unlock()
	j := take(&q.spareJobs)
	if j == nil {
		j = new(job)
		q.jobs = append(q.jobs, j)
	}
	switch {
	case q.refusal != nil && by != byClose && (err == nil || isPI): // a closed Disk reports no event
		err = q.refusal
	case isPI:
		q.stats.PIErrorsOnArrival++
		q.reportPI(bad, 1)
	}
	*j = job{req: r, started: q.watch.start(), err: err}
	j.rewind(&q.disk.cache)
	q.stats.InFlight++
	q.unkicked.Store(true)
	if err != nil || q.disk.withoutCommand(j) {
		q.finish(j)
		return
	}
	if q.held.stops(r) && by != byHolder {
		q.park(j)
		return
	}
	q.waiting.Push(j)
	q.pump()
}

// pump moves commands into the sessions while those have room.
func (q *queue) pump() {
	for q.waiting.Len() > 0 || q.again.Len() > 0 {
		ln := q.freeLane()
		if ln == nil && q.failure == nil {
			return
		}
		c := q.next()
		switch {
		case c == nil:
			return
		case q.failure != nil:
			q.retire(c, q.failure)
		case q.disk.isSlowZero(c):
			q.retire(c, block.ErrSlowZero)
		case q.send(c, ln) != nil:
			q.again.Push(c)
		}
	}
}

// next returns the command that is first in line, or nil.
func (q *queue) next() *command {
	if q.again.Len() > 0 {
		return q.disk.resume(q.again.Pop())
	}
	for q.waiting.Len() > 0 {
		j := *q.waiting.At(0)
		if j.err != nil { // the rest of a failed request is not worth sending
			j.waiting = false
			q.settle(q.waiting.Pop())
			continue
		}
		c := take(&q.spareCommands)
		if c == nil {
			c = new(command)
			c.Done = func(*iscsi.Task) { q.done(c) }
		}
		if j.op == block.OpFlush && j.toFlush == 0 {
			j.toFlush, j.covers = q.openPaths(), q.disk.cache.written.Load()
		}
		if q.disk.cut(j, c); !j.waiting {
			q.waiting.Pop()
		}
		return c
	}
	return nil
}

// Kick implements block.Queue.
func (q *queue) Kick() {
	if q.unkicked.Swap(false) {
		q.kick()
	}
}

// kick sends what was pumped, and gives back what has finished.
func (q *queue) kick() {
	q.mu.Lock()
	finished := q.finished.Len() > 0
	q.watch.inBatch = false
	q.kickSessions()
	if finished {
		q.deliver()
	}
}

// done takes a command back from the session and decides what becomes of it.
func (q *queue) done(c *command) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.inFlight--
	c.lane.returned(c)
	q.stats.countTransfer(c)
	if c.Err != nil {
		q.refused(c)
	} else if !q.disk.health.trusted() {
		q.retry(c, 0)
	} else if err := c.verify(); err != nil || c.refusal != nil {
		q.failed(c, err)
	} else {
		q.succeeded(c)
	}
	q.pump()
}

// retire ends a command for good.
func (q *queue) retire(c *command, err error) {
	j := c.job
	if j.err == nil {
		j.err = err
	}
	j.pending--
	c.release()
	q.spareCommands = append(q.spareCommands, c)
	q.settle(j)
}

// settle moves j on if all of its commands have ended.
func (q *queue) settle(j *job) {
	if j.waiting || j.pending > 0 {
		return
	}
	switch d := q.disk; d.judge(j) {
	case giveBack:
		q.finish(j)
	case writeAgain:
		j.repeats++
		j.rewind(&d.cache)
		q.waiting.Push(j)
	case flushFirst:
		j.op, j.waiting = block.OpFlush, true
		q.waiting.Push(j)
	case failAsLost:
		if j.err != nil { // which has been reported
			j.err = fmt.Errorf("%w: %w", block.ErrWritesLost, j.err)
		} else {
			j.err = errCacheLost
			d.events.report(Event{Kind: EventCommandFailed, Err: j.err})
		}
		q.finish(j)
	}
}

func (q *queue) finish(j *job) {
	switch r := j.req; {
	case j.err != nil:
		if !errors.Is(j.err, block.ErrSlowZero) {
			q.stats.Errors++
		}
	case r.Op == block.OpRead:
		q.stats.Reads++
		q.stats.ReadBytes += uint64(r.Size)
	case r.Op == block.OpWrite:
		q.stats.Writes++
		q.stats.WriteBytes += uint64(r.Size)
	case r.Op == block.OpFlush:
		q.stats.Flushes++
	}
	if j.err == nil && hasTuples(j.req) {
		q.stats.PIBlocksFromCaller += uint64(q.disk.format.blocksIn(j.req.Size))
	}
	q.finished.Push(j)
}

// deliver gives the finished requests back to their owners.
func (q *queue) deliver() {
	const batchLen = 64
	var batch [batchLen]struct {
		req *block.Request
		err error
	}
	var ownerSpace [batchLen]block.Owner
	for more := true; more; {
		q.mu.Lock()
		n := min(q.finished.Len(), batchLen)
		if n > 0 {
			q.watch.tick()
		}
		for i := range n {
			j := q.finished.Pop()
			q.watch.stop(j)
			batch[i].req, batch[i].err = j.req, j.err
			j.req, j.data, j.tuples = nil, cursor{}, cursor{}
			q.spareJobs = append(q.spareJobs, j)
		}
		q.stats.InFlight -= uint64(n)
		more = q.finished.Len() > 0
		q.checkEmptied()
		q.mu.Unlock()

		owners := ownerSpace[:0]
		for _, done := range batch[:n] {
			owner := done.req.Owner
			if !slices.Contains(owners, owner) {
				owners = append(owners, owner)
			}
			owner.Complete(done.req, done.err)
		}
		for _, owner := range owners {
			owner.BatchEnd()
		}
	}
}

// take returns a spare item, or nil.
func take[T any](spares *[]*T) *T {
	n := len(*spares)
	if n == 0 {
		return nil
	}
	item := (*spares)[n-1]
	*spares = (*spares)[:n-1]
	return item
}
