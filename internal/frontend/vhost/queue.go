package vhost

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"sync"

	"golang.org/x/sys/cpu"

	"github.com/iserctl/iserctl/internal/base/spin"
)

// The way of one chain. The methods of this file are in this order.
//
//  1. Wait returns when the guest has made one available.
//  2. Next notes it in the in-flight region, and walks its descriptors (chain.go).
//  3. Complete puts it on the used ring, and strikes it from the region.
//  4. Notify interrupts the guest, once for a batch.

// The rings of a split virtqueue (virtio 1.2, 2.7.6 and 2.7.8). Each starts with flags and an index.
// With FeatureEventIndex, each ends with the index in the other ring of which its writer wants to hear.
const (
	ringIndexAt   = 2
	ringHeaderLen = 4
	availLen      = 2
	usedLen       = 8
	eventLen      = 2
	noInterrupt   = 1
)

// maxListed bounds the room, in segments, of all lists of a queue. Above it, no
// chain is taken until an open one has given its list up.
const maxListed = 32 << 10

// Queue is a virtqueue from its start to its next stop. Wait and Next are for the
// goroutine of Session.Serve. Any may call the rest, and only Settle waits.
type Queue struct {
	Index    int
	Size     int    // the most chains that are open at once
	Features uint64 // what the guest's driver has accepted
	// Sealed says that the guest's memory cannot fault, so any code may touch the segments.
	Sealed bool
	// Covered says that any Go code may touch them, though a system call may fail with EFAULT.
	// After a fault the segments hold zeros, and the connection is lost before the guest hears more.
	Covered bool

	conn   *conn
	ring   *vring
	ctx    context.Context
	cancel context.CancelFunc
	kick   *spin.Waiter
	busy   sync.WaitGroup // Serve, and each open chain
	freed  chan struct{}  // a list was given up
	putOff bool           // Next has left a chain in the ring, for want of its region

	mu                sync.Mutex
	desc, avail, used []byte // nil once it has stopped
	log               inflightLog
	nextAvail         uint16
	nextUsed          uint16
	toldUsed          uint16   // nextUsed at the last Notify
	redo              []uint16 // heads that an earlier connection left open
	chains            []Chain  // by head
	taken             uint64   // the order of the next chain
	open              int
	untold            bool // the guest has had no interrupt for a completion
	spareLists        [][][]byte
	listed            int

	_ cpu.CacheLinePad // the next in memory may be another queue's
}

// Wait reports whether Next may have a chain. If not, the queue is stopping.
// Kick first what the open chains wait for.
func (q *Queue) Wait() bool {
	if q.putOff {
		q.awaitRegion()
	}
	for q.mustWaitForRoom() {
		select {
		case <-q.freed:
		case <-q.ctx.Done():
			return false
		}
	}
	return q.kick.Wait() == nil && q.ctx.Err() == nil
}

// look spares the guest its kicks for as long as the process polls.
func (q *Queue) look(_ uintptr, last bool) spin.Outcome {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.backlog() > 0 || last && q.askForKick() && q.backlog() > 0 {
		return spin.Done
	}
	return spin.Nothing
}

func (q *Queue) mustWaitForRoom() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.isCrowded()
}

func (q *Queue) isCrowded() bool { return q.listed > maxListed && q.open > 0 }

// backlog counts the chains that are yet to be taken. The caller holds q.mu.
func (q *Queue) backlog() (n int) {
	defer q.conn.survive(debug.SetPanicOnFault(true))
	return len(q.redo) + int(load16(q.avail[ringIndexAt:])-q.nextAvail)
}

// askForKick reports whether the guest had to be asked. It kicks once for that, and so not while
// chains are being taken. The caller holds q.mu, and looks at the ring again.
func (q *Queue) askForKick() (asked bool) {
	if q.Features&FeatureEventIndex == 0 {
		return false
	}
	defer q.conn.survive(debug.SetPanicOnFault(true))
	store16(q.used[ringHeaderLen+q.Size*usedLen:], q.nextAvail)
	return true
}

// Next returns a chain, or nil if there is none now.
func (q *Queue) Next() *Chain {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.ctx.Err() != nil || q.isCrowded() || q.backlog() == 0 {
		return nil
	}
	c, err := q.take()
	if err != nil {
		q.Fail(err)
	}
	if c != nil {
		c.open, c.order = true, q.taken
		q.taken++
		q.open++
		q.busy.Add(1)
	}
	return c
}

func (q *Queue) take() (*Chain, error) {
	defer q.conn.survive(debug.SetPanicOnFault(true))
	var head uint16
	again := len(q.redo) > 0
	switch {
	case again:
		head = q.redo[0]
	case q.backlog() > q.Size:
		return nil, errors.New("the available ring has more entries than it can hold")
	default:
		head = load16(q.avail[ringHeaderLen+int(q.nextAvail)%q.Size*availLen:])
	}
	if int(head) >= q.Size || q.chains[head].open {
		return nil, fmt.Errorf("descriptor %d is available, but does not exist or is in use", head)
	}
	c := &q.chains[head]
	if n := len(q.spareLists); n > 0 {
		c.segments, q.spareLists = q.spareLists[n-1], q.spareLists[:n-1]
	}
	c.Head, q.listed = head, q.listed-cap(c.segments)
	err := q.walk(c)
	if !q.conn.isIntact() {
		err = errFault
	}
	if q.listed += cap(c.segments); q.lacksRegion(c, err) {
		q.spareLists, q.putOff = append(q.spareLists, c.segments[:0]), true
		*c = Chain{}
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	if q.log.opened(head, q.taken); again {
		q.redo = q.redo[1:]
	} else {
		q.nextAvail++
	}
	return c, nil
}

// Complete gives c back, with the number of bytes that were written to it. It reports
// whether the guest can see that, as it can unless the connection is lost.
func (q *Queue) Complete(c *Chain, written int) (delivered bool) {
	defer q.busy.Done()
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.listed <= maxListed {
		q.spareLists = append(q.spareLists, c.segments[:0])
	} else {
		q.listed -= cap(c.segments)
	}
	if len(q.freed) == 0 && q.listed+cap(c.segments) > maxListed {
		q.freed <- struct{}{}
	}
	head := c.Head
	*c = Chain{}
	q.open--
	return q.conn.ctx.Err() == nil && q.conn.isIntact() && q.publish(head, written)
}

func (q *Queue) publish(head uint16, written int) (ok bool) {
	defer q.conn.survive(debug.SetPanicOnFault(true))
	entry := q.used[ringHeaderLen+int(q.nextUsed)%q.Size*usedLen:]
	le.PutUint32(entry, uint32(head))
	le.PutUint32(entry[4:], uint32(written))
	if !q.conn.isIntact() { // the guest would find another head in that entry
		return false
	}
	q.log.closing(head, q.nextUsed)
	q.nextUsed++
	storePair(q.used, 0, q.nextUsed)
	q.log.closed(head, q.nextUsed)
	q.untold = true
	return q.conn.isIntact()
}

// Notify interrupts the guest if a chain was completed since the last call, and if it wants that.
func (q *Queue) Notify() {
	if q.wantsInterrupt() {
		q.ring.call.signal()
	}
}

func (q *Queue) wantsInterrupt() (wanted bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !q.untold {
		return false
	}
	news := q.nextUsed - q.toldUsed
	q.untold, q.toldUsed = false, q.nextUsed
	defer q.conn.survive(debug.SetPanicOnFault(true))
	if q.Features&FeatureEventIndex != 0 {
		return q.nextUsed-1-load16(q.avail[ringHeaderLen+q.Size*availLen:]) < news
	}
	return load16(q.avail)&noInterrupt == 0
}

// Fail loses the connection, for a chain that cannot be answered. It must still be completed.
func (q *Queue) Fail(err error) { q.conn.lose(fmt.Errorf("queue %d: %w", q.Index, err)) }

// Connection returns a context that ends when the connection is lost. A stop of the
// queue does not end it, since that waits for the open chains.
func (q *Queue) Connection() context.Context { return q.conn.ctx }
