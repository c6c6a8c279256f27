package iwarp

import (
	"errors"
	"fmt"
	"io"
	"net"
)

// receiveLen is the size of the receive buffer. A partial FPDU is moved to its
// start only when less than maxFPDU is left, so at most once in 256 KiB.
const receiveLen = 256<<10 + maxFPDU

// minOnePass is the shortest payload that gains from having its CRC taken while it is placed.
const minOnePass = 512

var errPeerClosed = fmt.Errorf("the peer closed the connection: %w", io.EOF)

// receiver reads FPDUs and acts on them. It belongs to the receiving goroutine,
// and is a sock.Receiver.
type receiver struct {
	*conn
	buf        []byte
	start, end int    // buf[start:end] is a partial FPDU
	unchecked  []byte // the FPDU at hand, if its CRC is left to its placement

	msn         [numQueues]uint32 // of the last whole message
	assembly    []byte            // of a Send in several segments; its capacity is the limit
	readFilled  int               // bytes of the Read Response that is due
	heard       bool              // an FPDU has arrived
	readyBySend bool              // the first Send is the ready message

	called bool // the Handler is owed a BatchEnd
	queued bool // the transmitter has something new
}

func (r *receiver) init(c *conn, messageLen int) {
	r.conn, r.buf, r.assembly = c, make([]byte, receiveLen), make([]byte, 0, messageLen)
}

// run is the receiving goroutine.
func (r *receiver) run() {
	if err := r.sock.Receive(r); errors.Is(err, io.EOF) {
		r.lose(errPeerClosed)
	} else {
		r.fail(fmt.Errorf("receive from the peer: %w", err))
	}
}

func (r *receiver) Space() (first, second []byte) { return r.buf[r.end:], nil }

func (r *receiver) Received(n int) (answering bool, err error) {
	if r.consume(n); r.dead.Load() {
		return false, net.ErrClosed
	}
	return false, nil
}

func (r *receiver) Idle() {}

// consume acts on n new bytes at the end of the buffer, as one batch.
func (r *receiver) consume(n int) {
	r.end += n
	if err := r.parse(); err != nil {
		r.lose(err)
	}
	r.notePartial()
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
		if err := r.take(b[:size]); err != nil {
			return err
		}
		r.start += size
	}
	return nil
}

// take acts on one FPDU.
//
// Long tagged data has its CRC taken in the pass that places it, so its header is used
// before it is known to be intact. The worst that a damaged one can do is to spoil bytes
// which the peer may write and has not yet written, in a use that then never completes.
func (r *receiver) take(fpdu []byte) error {
	n := segmentLen(fpdu)
	segment := fpdu[lengthLen:][:n:n]
	switch r.unchecked = nil; {
	case r.heard && n >= taggedLen+minOnePass && segment[0]&flagTagged != 0:
		r.unchecked = fpdu
	case !intact(fpdu):
		return damaged(fpdu)
	case !r.heard:
		r.hear()
	}
	var h header
	err := h.decode(segment)
	if err == nil {
		err = r.dispatch(&h, segment[h.size():])
	}
	switch {
	case err == nil:
		return nil
	case r.unchecked != nil && !intact(fpdu):
		return damaged(fpdu) // whatever rule it seemed to break
	}
	return blame(err, &h, segment)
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
