package nbd

import (
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/iserctl/iserctl/block"
)

// maxRequests is how many requests of one connection may be unanswered. The
// kernel sends at most 128.
const maxRequests = 256

// slot is one request, from its header to the last byte of its reply.
type slot struct {
	block.Request
	cmd    uint16 // a refused request has no Op
	cookie uint64
	status status
	head   []byte // the reply, but for data
	data   []byte // the buffer of a good read

	short [chunkLen + 8]byte // holds most heads
	room  *extentRoom
}

func (s *slot) replyLen() int { return len(s.head) + len(s.data) }

// replier is the Owner of a connection's requests. It sends their replies, and
// then gives each buffer back to the Disk and each slot back to the receiver.
// A device keeps one for all its sockets.
type replier struct {
	conn     *conn
	slots    [maxRequests]slot // indexed by Request.Tag
	wake     chan struct{}     // passes the turn to the writer goroutine
	freed    chan struct{}     // wakes the receiver, if it waits for slots
	ownFlush chan error        // see loss.go
	wrote    bool              // some request has changed the disk; the receiver's

	mu         sync.Mutex // never held across a call of the Disk or the socket
	free       []*slot
	queue      []*slot     // completed, and not yet in batch
	busy       bool        // a goroutine has the turn to send
	awaited    bool        // the receiver waits for freed
	answered   uint64      // requests so far
	retired    uint64      // of those, how many have left queue and batch
	lagging    atomic.Bool // changes under mu; see slowread.go
	parked     []*slot
	lastFlush  status
	unreported unreported

	// These belong to the goroutine that has the turn.
	batch []*slot
	sent  int // bytes of batch[0] that are out
	bufs  [][]byte
	spare []byte

	inherited  []remainder // from the last Server
	unanswered []byte      // the requests of the reads that divert has kept for the next
}

func newReplier(c *conn) *replier {
	r := &replier{
		conn:       c,
		unreported: unreported{},
		freed:      make(chan struct{}, 1),
		free:       make([]*slot, maxRequests),
		queue:      make([]*slot, 0, maxRequests),
		batch:      make([]*slot, 0, maxRequests),
		bufs:       make([][]byte, 0, 2*maxRequests),
	}
	for i := range r.slots {
		r.slots[i].Request = block.Request{Owner: r, Tag: uint64(i)}
		r.free[i] = &r.slots[i]
	}
	return r
}

// join makes the client known to a SharedDisk, until leave is called.
func (r *replier) join() (leave func()) {
	shared, ok := r.conn.disk.(block.SharedDisk)
	if !ok {
		return func() {}
	}
	shared.Join(r)
	return func() {
		// One that goes on may yet flush the writes of its program's other connections.
		shared.Leave(r, block.Departure{Wrote: r.wrote || r.conn.handingOver(), MissedFlush: r.owesFlushError()})
	}
}

// progress counts requests.
type progress struct {
	answered uint64
	pending  int // from the header to the last byte of the reply
}

func (r *replier) progress() progress {
	r.mu.Lock()
	defer r.mu.Unlock()
	return progress{r.answered, maxRequests - len(r.free)}
}

// take returns a free slot. After nil, freed tells when to try again.
func (r *replier) take() *slot {
	r.mu.Lock()
	defer r.mu.Unlock()
	last := len(r.free) - 1
	if last < 0 {
		r.awaited = true
		return nil
	}
	s := r.free[last]
	r.free = r.free[:last]
	return s
}

// abandon takes back a slot that the Disk does not have and that gets no reply.
func (r *replier) abandon(s *slot) {
	r.returnBuffer(s)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.release(s)
}

// release frees slots. The caller holds mu.
func (r *replier) release(slots ...*slot) {
	r.free = append(r.free, slots...)
	if r.awaited && len(slots) > 0 {
		r.awaited = false
		select {
		case r.freed <- struct{}{}:
		default:
		}
	}
}

func (r *replier) returnBuffer(s *slot) {
	if s.Buf != nil {
		r.conn.disk.Return(s.Buf)
	}
	s.Buf, s.data = nil, nil
}

// Complete queues the reply.
func (r *replier) Complete(req *block.Request, err error) {
	if req.Tag == ownTag {
		r.ownFlush <- err
		return
	}
	r.answer(&r.slots[req.Tag], statusOf(err), err)
}

func (r *replier) answer(s *slot, st status, why error) {
	s.status = st
	s.encode(r.conn, why)
	if st == statusOK && s.Op == block.OpRead {
		s.data = s.Buf
	}
	r.mu.Lock()
	for r.lagging.Load() && s.Buf != nil {
		r.mu.Unlock()
		if r.park(s) {
			return
		}
		r.mu.Lock()
	}
	r.queue = append(r.queue, s)
	r.answered++
	if s.Op == block.OpFlush {
		r.lastFlush = st
	}
	r.mu.Unlock()
}

// BatchEnd sends what the socket takes at once, and leaves the rest to the
// writer goroutine. If another goroutine has the turn, that one sees the queue.
func (r *replier) BatchEnd() {
	r.mu.Lock()
	if r.busy || len(r.queue) == 0 {
		r.mu.Unlock()
		return
	}
	r.busy = true
	r.batch, r.queue = r.queue, r.batch
	r.mu.Unlock()
	if r.conn.diverted.Load() || r.settle(r.conn.sock.TryWrite(r.gather(), r.sent)) {
		r.wake <- struct{}{} // there is one turn, so there is room
	}
}

// write is the writer goroutine.
func (r *replier) write() {
	for range r.wake {
		for more := true; more; {
			switch {
			case r.inherited != nil:
				more = r.sendInherited()
			case r.conn.diverted.Load():
				more = r.divert()
			case r.lagging.Load():
				more = r.catchUp()
			default:
				more = r.settle(r.writeSome(r.gather(), r.sent))
			}
		}
	}
}

// writeSome sends nothing if a deadline wakes it.
func (r *replier) writeSome(bufs [][]byte, skip int) (int, error) {
	n, err := r.conn.sock.WriteSome(bufs, skip)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return 0, r.conn.nc.SetWriteDeadline(time.Time{})
	}
	return n, err
}

func (r *replier) gather() [][]byte {
	bufs := r.bufs
	for _, s := range r.batch {
		bufs = append(bufs, s.head, s.data)
	}
	return bufs
}

// settle frees the slots whose replies a write finished, or all of the batch if
// it failed. It gives up the turn unless there is more to send.
func (r *replier) settle(n int, err error) (more bool) {
	r.sent += n
	done := 0
	if err != nil {
		r.conn.cut(err)
		r.keepFailures(r.batch)
		r.sent, done = 0, len(r.batch)
	}
	for ; done < len(r.batch) && r.sent >= r.batch[done].replyLen(); done++ {
		r.sent -= r.batch[done].replyLen()
	}
	for _, s := range r.batch[:done] {
		r.returnBuffer(s)
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	r.release(r.batch[:done]...)
	r.retired += uint64(done)
	r.batch = append(append(r.batch[:0], r.batch[done:]...), r.queue...)
	r.queue = r.queue[:0]
	if r.busy = len(r.batch) > 0; !r.busy && r.lagging.Load() { // before the writer saw it
		r.endLag()
	}
	return r.busy
}

// drain waits until every slot is free, and ends the writer goroutine. The
// receiver must have finished.
func (r *replier) drain() {
	for {
		r.mu.Lock()
		pending := len(r.free) < maxRequests
		r.awaited = pending
		r.mu.Unlock()
		if !pending {
			close(r.wake)
			return
		}
		<-r.freed
	}
}
