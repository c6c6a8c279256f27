package vhostblk

import (
	"errors"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/internal/frontend/vhost"
	"github.com/iserctl/iserctl/pi"
)

// batchLen is the most requests between two kicks.
const batchLen = 64

// Without the place of its status, a request cannot even fail.
var (
	errOutside  = errors.New("a request lies outside the guest's memory")
	errNoHeader = errors.New("a request has no header, or no room for its status")
)

// queue runs the requests of one virtqueue, and owns them but for the flushes.
type queue struct {
	*guest
	ring     *vhost.Queue
	lane     block.Queue
	buffers  block.Lender
	direct   bool           // the Disk may touch the guest's memory
	geometry block.Geometry // but for the size, which may grow
	requests []request      // by the head of their chain
	// stalled waits for the arena, and keeps the later ones in the ring.
	stalled *request
}

// request is a chain from its arrival to its completion.
type request struct {
	block.Request
	chain *vhost.Chain
}

func newQueue(g *guest, ring *vhost.Queue) *queue {
	q := &queue{guest: g, ring: ring, lane: g.lanes[ring.Index%len(g.lanes)], geometry: g.disk.Geometry(), requests: make([]request, ring.Size)}
	q.buffers = block.LenderOf(g.disk, q.lane)
	// With PI, only the copy that carries the guard touches data. Without, a system call may, and its EFAULT would end the session.
	q.direct = ring.Sealed || ring.Covered && q.geometry.PIType != pi.None
	return q
}

func (q *queue) serve() {
	for q.ring.Wait() {
		for q.take() {
			q.unstall()
		}
	}
}

// take starts a batch of the requests that are available, and reports whether there were any.
// It never waits. It takes none while one is stalled, which only unstall ends.
func (q *queue) take() bool {
	n := 0
	for ; n < batchLen && q.stalled == nil; n++ {
		chain := q.ring.Next()
		if chain == nil {
			break
		}
		r := &q.requests[chain.Head]
		r.chain = chain
		q.start(r)
	}
	if n > 0 {
		q.kick()
	}
	return n > 0
}

// kick sends what was submitted, and tells the guest of what has ended at once.
func (q *queue) kick() {
	q.lane.Kick()
	q.ring.Notify()
}

// start leads to one completion of the chain, now or later.
func (q *queue) start(r *request) {
	var h head
	if err := h.read(r.chain); err != nil {
		q.ring.Fail(err)
		q.ring.Complete(r.chain, 0)
		return
	}
	out, in := r.chain.Readable.Len-headerLen, r.chain.Writable.Len-statusLen
	switch h.kind() {
	case typeFlush:
		q.Flush(q.ring, q.lane, &r.Request, uint64(q.ring.Index)<<16|uint64(r.chain.Head))
	case typeGetID:
		id := q.id[:min(in, idLen)]
		r.chain.Writable.Write(id, 0)
		q.finish(r, statusOK, len(id))
	default:
		if s := h.decode(&r.Request, &q.geometry, out, in); s != statusOK || r.Size == 0 {
			q.finish(r, s, 0)
		} else {
			q.submit(r)
		}
	}
}

// read touches no data. If the memory is gone, the connection is lost for that reason already.
func (h *head) read(c *vhost.Chain) error {
	switch from := &c.Readable; {
	case c.Outside:
		return errOutside
	case from.Len < headerLen, c.Writable.Len < statusLen, !from.Read(h[:headerLen], 0):
		return errNoHeader
	case h.hasRange() && from.Len >= len(h) && !from.Read(h[headerLen:], headerLen):
		return errOutside
	}
	return nil
}

func (q *queue) submit(r *request) {
	r.Owner, r.Tag = q, uint64(r.chain.Head)
	if r.Op != block.OpRead {
		r.FUA = !q.guestFlushes()
		q.NoteWrite()
	}
	switch {
	case r.Op != block.OpRead && r.Op != block.OpWrite:
	case !q.direct:
		q.stage(r)
		return
	case r.Op == block.OpRead:
		r.Data = block.List{Segments: r.chain.Writable.Segments}
	default:
		r.Data = block.List{Segments: r.chain.Readable.Segments, Offset: headerLen}
	}
	q.lane.Submit(&r.Request)
}

// guestFlushes is false for a driver that takes each completed write for durable (virtio 1.2, 5.2.6.2).
func (q *queue) guestFlushes() bool {
	features := q.ring.Features
	return features&featureFlush != 0 && (features&featureConfigCache == 0 || q.ring.WriteBack())
}

// Complete implements block.Owner.
func (q *queue) Complete(done *block.Request, err error) {
	r := &q.requests[done.Tag]
	if r.Buf != nil {
		q.unstage(r, 0, err)
	}
	q.end(r, err)
}

// BatchEnd implements block.Owner.
func (q *queue) BatchEnd() { q.ring.Notify() }

func (q *queue) end(r *request, err error) {
	if err == nil && r.Op == block.OpRead {
		q.finish(r, statusOK, r.chain.Writable.Len-statusLen)
	} else {
		q.finish(r, statusOf(err), 0)
	}
}

// finish answers the guest, which has got so many bytes of data, and reports whether
// it can see that. r may be in use again at once.
func (q *queue) finish(r *request, s status, data int) (delivered bool) {
	room := &r.chain.Writable
	room.Write([]byte{byte(s)}, room.Len-statusLen) // if that fails, Complete delivers nothing
	return q.ring.Complete(r.chain, data+statusLen)
}
