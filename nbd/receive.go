package nbd

import (
	"time"

	"github.com/iserctl/iserctl/block"
)

const (
	// wideRead takes a deep queue of small writes in one system call.
	wideRead = 256 << 10
	// narrowRead takes a deep queue of bare headers. It is used after a write of
	// largeWrite bytes or more, so that little of the next one has to be copied.
	narrowRead = 4 << 10
	largeWrite = 32 << 10
	// kickAfter is how much written data may be queued while the input keeps
	// coming. It lets the Disk work on one large write while the next is read.
	kickAfter = 256 << 10
)

// receiver turns a connection's input into requests for the Disk. It runs on the
// connection's own goroutine.
type receiver struct {
	conn     *conn
	out      *replier
	geometry block.Geometry // what requests are checked against
	emulate  bool           // WRITE_ZEROES is taken although the Disk lacks it
	began    time.Time
	owing    bool // requests from an earlier socket may have a failure coming

	buf    []byte
	held   int // bytes at the start of buf: an unfinished header, or after an error all that is left
	window int // how much of buf the next read may fill

	// The request whose header has been read. Only a write stays here for long.
	slot    *slot
	verdict status
	missing []byte // the part of its buffer that is still to come
	unread  int64  // bytes of a refused write that are still to be dropped

	// Once that write was shed, missing is the end of piece.
	spare  []byte
	piece  []byte // in spare; empty but not nil after the last
	stored int    // bytes of the write before piece

	// What has happened since the last Idle.
	submitted, answered bool
	written             int64
}

func newReceiver(c *conn, out *replier) *receiver {
	r := &receiver{conn: c, out: out, geometry: c.disk.Geometry(), buf: make([]byte, wideRead), window: narrowRead}
	r.began, r.owing = time.Now(), c.kernel
	if c.kernel && !r.geometry.WriteZeroes {
		r.geometry.WriteZeroes, r.emulate = true, true
	}
	return r
}

// Space puts the rest of a write straight into its buffer.
func (r *receiver) Space() (first, second []byte) {
	return r.missing, r.buf[r.held:r.window]
}

// Received submits every request that is now whole.
func (r *receiver) Received(n int) (answering bool, err error) {
	direct := min(n, len(r.missing))
	r.missing = r.missing[direct:]
	in := r.buf[:r.held+n-direct]
	if err := r.conn.ctx.Err(); err != nil {
		r.held = len(in)
		return false, err
	}
	for {
		if r.slot != nil {
			if in = r.fill(in); len(r.missing) > 0 || r.unread > 0 {
				r.held = 0
				r.conn.receiving.begin()
				return false, nil
			}
			if r.piece != nil {
				if r.storePiece(); len(r.piece) > 0 {
					continue
				}
			}
			r.conn.receiving.end()
			r.dispatch()
		}
		if len(in) < requestLen {
			r.held = copy(r.buf, in)
			return r.held == 0, nil
		}
		if err := r.begin((*[requestLen]byte)(in)); err != nil {
			r.held = copy(r.buf, in)
			return false, err
		}
		in = in[requestLen:]
	}
}

// Idle starts what was submitted and sends what was answered without the Disk.
func (r *receiver) Idle() {
	if r.submitted {
		r.conn.disk.Kick()
	}
	if r.answered {
		r.out.BatchEnd()
	}
	r.submitted, r.answered, r.written = false, false, 0
}

// begin gives the request in b a slot, a verdict and, if it is good, a buffer.
// After an error it has none of them.
func (r *receiver) begin(b *[requestLen]byte) error {
	var h header
	if err := h.decode(b); err != nil {
		return err
	}
	if h.cmd == cmdDisconnect {
		return errFinished
	}
	if !h.within(r.geometry.Size) {
		r.geometry.Size = r.conn.disk.Geometry().Size // it may have grown
	}
	s, err := r.takeSlot()
	if err != nil {
		return err
	}
	req, verdict := h.check(&r.geometry, r.conn.terms)
	if h.cmd == cmdWrite && r.conn.refusal != statusOK {
		verdict, r.conn.refusal = r.conn.refusal, statusOK
	}
	req.Owner, req.Tag = s.Owner, s.Tag
	s.Request, s.cmd, s.cookie, s.status = req, h.cmd, h.cookie, verdict
	if s.Op == block.OpExtents {
		s.makeRoom(h.flags&cmdFlagReqOne != 0)
	}
	if r.out.park(s) {
		return nil
	}
	r.slot, r.verdict = s, verdict

	if verdict == statusOK && (s.Op == block.OpRead || s.Op == block.OpWrite) {
		if err := r.borrow(); err != nil {
			r.out.abandon(s)
			r.slot = nil
			return err
		}
	}
	if h.cmd == cmdWrite {
		r.expect(int64(h.size))
	}
	return nil
}

func (r *receiver) takeSlot() (*slot, error) {
	for {
		if s := r.out.take(); s != nil {
			return s, nil
		}
		r.Idle()
		select {
		case <-r.out.freed:
		case <-r.conn.ctx.Done():
			return nil, r.conn.ctx.Err()
		}
	}
}

// borrow fails only if the connection stops. A Disk that will not lend fails
// just the request.
func (r *receiver) borrow() error {
	s := r.slot
	if s.Buf = r.conn.disk.TryBorrow(int(s.Size)); s.Buf != nil {
		return nil
	}
	r.Idle()
	buf, err := r.conn.borrow(r.conn.ctx, int(s.Size))
	if r.verdict = statusOf(err); err == nil {
		s.Buf = buf
	}
	return r.conn.ctx.Err()
}

// expect prepares for the data of a write, which follows even a refused one.
func (r *receiver) expect(size int64) {
	r.window = wideRead
	if r.verdict != statusOK {
		r.unread = size
		return
	}
	r.missing = r.slot.Buf
	if size >= largeWrite {
		r.window = narrowRead
	}
}

// fill takes the current write's data from the front of in, and returns the rest.
func (r *receiver) fill(in []byte) []byte {
	copied := copy(r.missing, in)
	r.missing = r.missing[copied:]
	dropped := min(r.unread, int64(len(in)))
	r.unread -= dropped
	return in[copied+int(dropped):]
}

func (r *receiver) dispatch() {
	s := r.slot
	r.slot = nil
	if r.owing && r.verdict == statusOK {
		r.verdict, r.owing = r.out.repeatFailure(s, r.began)
	}
	unmapped := s.Op == block.OpExtents && !r.geometry.Extents
	if unmapped {
		s.Extents = append(s.Extents[:0], block.Extent{Size: s.Size})
	}
	if r.verdict != statusOK || r.piece != nil || unmapped {
		r.out.answer(s, r.verdict, nil)
		r.answered, r.piece = true, nil
		return
	}
	r.out.wrote = r.out.wrote || changes(s.Op)
	if s.Op == block.OpWriteZeroes && r.emulate {
		go writeZeroes(r.conn, r.out, s)
		return
	}
	if s.Op == block.OpWrite {
		r.written += s.Size
	}
	r.conn.disk.Submit(&s.Request)
	r.submitted = true
	if r.written >= kickAfter {
		r.Idle()
	}
}

// abandon follows the last read. It drops a request that is not whole, and
// starts the others.
func (r *receiver) abandon() {
	if r.slot != nil {
		r.out.abandon(r.slot)
	}
	r.conn.receiving.end()
	r.Idle()
}
