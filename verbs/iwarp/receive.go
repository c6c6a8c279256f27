package iwarp

import (
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"
	"time"
)

// receiveLen is the size of the receive buffer. A partial FPDU is moved to its
// start only when less than maxFPDU is left, so at most once in 256 KiB.
const receiveLen = 256<<10 + maxFPDU

// After a short read the receiver waits for the poller without the read that
// would only say EAGAIN. New bytes always wake it. A FIN or a reset that came
// with the bytes just read does not, so it looks again after recheckAfter.
// Traffic pushes that deadline on, and an idle connection has none.
const recheckAfter = 40 * time.Millisecond

var errPeerClosed = fmt.Errorf("the peer closed the connection: %w", io.EOF)

// receiver reads FPDUs and acts on them. It belongs to the receiving goroutine.
type receiver struct {
	*conn
	buf        []byte
	start, end int           // buf[start:end] is a partial FPDU
	born       time.Time     // the origin of renewAt
	renewAt    time.Duration // when to push the deadline on

	msn        [numQueues]uint32 // of the last whole message
	assembly   []byte            // of a Send in several segments; its capacity is the limit
	readFilled int               // bytes of the Read Response that is due
	heard      bool              // an FPDU has arrived

	called bool // the Handler is owed a BatchEnd
	queued bool // the transmitter has something new
}

func (r *receiver) init(c *conn, messageLen int) {
	r.conn, r.buf, r.assembly = c, make([]byte, receiveLen), make([]byte, 0, messageLen)
	r.born = time.Now()
}

// run is the receiving goroutine.
func (r *receiver) run() {
	for !r.dead.Load() {
		// The poller forgets its news when Read begins, so one call serves many reads.
		err := r.raw.Read(r.drain)
		switch {
		case errors.Is(err, os.ErrDeadlineExceeded):
			r.renewAt = 0
			_ = r.tcp.SetReadDeadline(time.Time{})
		case err != nil:
			r.fail(fmt.Errorf("receive from the peer: %w", err))
		}
	}
}

// drain takes what the socket has, and reports whether the link has ended.
func (r *receiver) drain(fd uintptr) bool {
	for !r.dead.Load() {
		room := r.buf[r.end:]
		n, err := syscall.Read(int(fd), room)
		switch {
		case err == syscall.EINTR:
		case err == syscall.EAGAIN:
			return false
		case err != nil:
			r.fail(fmt.Errorf("receive from the peer: %w", err))
		case n == 0:
			r.lose(errPeerClosed)
		default:
			r.consume(n)
			if n < len(room) {
				r.planRecheck()
				return r.dead.Load()
			}
		}
	}
	return true
}

func (r *receiver) planRecheck() {
	if now := time.Since(r.born); now >= r.renewAt {
		r.renewAt = now + recheckAfter/2
		_ = r.tcp.SetReadDeadline(r.born.Add(now + recheckAfter))
	}
}

// consume acts on n new bytes at the end of the buffer, as one batch.
func (r *receiver) consume(n int) {
	r.end += n
	if err := r.parse(); err != nil {
		r.lose(err)
	}
	if r.start == r.end || len(r.buf)-r.start < maxFPDU {
		r.start, r.end = 0, copy(r.buf, r.buf[r.start:r.end])
	}
	if r.called {
		r.called = false
		r.handler.BatchEnd()
	}
	if r.queued {
		r.queued = false
		r.Kick()
	}
}

func (r *receiver) parse() error {
	for !r.dead.Load() {
		b := r.buf[r.start:r.end]
		if len(b) < lengthLen {
			break
		}
		n := segmentLen(b)
		size := fpduLen(n)
		if len(b) < size {
			break
		}
		if !intact(b[:size]) {
			return violate(termCRC, "in an FPDU of %d bytes", size)
		}
		r.start += size
		if !r.heard {
			r.hear()
		}
		var h header
		segment := b[lengthLen:][:n:n]
		err := h.decode(segment)
		if err == nil {
			err = r.dispatch(&h, segment[h.size():])
		}
		if err != nil {
			return blame(err, &h, segment)
		}
	}
	return nil
}

// hear lets the accepting side transmit.
func (r *receiver) hear() {
	r.heard, r.queued = true, true
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.mayTransmit {
		r.mayTransmit, r.dirty = true, true
	}
}
