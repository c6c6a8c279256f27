package tcpwire

import (
	"encoding/binary"

	"github.com/iserctl/iserctl/internal/wire/crc"
	"github.com/iserctl/iserctl/iscsi/pdu"
)

const (
	// stageLen is the size of the staging buffer. With the data that passes
	// through it, it fits a core's second-level cache.
	stageLen = 256 << 10
	// maxBatch ends a batch, so that a digest's pass over the data is not long
	// before the kernel's.
	maxBatch = 1 << 20
	// maxPieces keeps a batch within the vectors that one system call takes.
	maxPieces = 1000
	// minInPlace is the length from which a vector of its own is cheaper than a copy.
	minInPlace = 1 << 10

	maxAHSLen = 255 * 4
	// maxFraming is the most that a PDU has besides its data.
	maxFraming = pdu.HeaderLen + maxAHSLen + digestLen + 3 + digestLen
)

// transmitter turns a queue into batches for the socket. A PDU may span batches.
type transmitter struct {
	queue queue
	next  int // the first entry that is not wholly staged

	// Of the PDU whose header is staged and whose data is not.
	left, pad int
	sum       uint32

	// The batch is pieces of buf, and of Payloads that are sent from where they lie.
	buf     []byte
	cut     int // buf[:cut] is in pieces
	pieces  [][]byte
	size    int
	written int

	// The Messages that end in the batch, and where. The first reported have left.
	ids      []uint64
	ends     []int
	reported int
}

func (t *transmitter) init() { t.buf = make([]byte, 0, stageLen) }

// blocked reports whether the socket has left part of the batch.
func (t *transmitter) blocked() bool { return t.written < t.size }

func (t *transmitter) idle() bool { return !t.blocked() && t.next == len(t.queue.entries) }

// refill trades the transmitter's queue for q, if all of it has left.
func (t *transmitter) refill(q *queue) {
	if t.idle() {
		clear(t.queue.entries)
		clear(t.pieces)
		t.queue, *q = *q, queue{t.queue.entries[:0], t.queue.copied[:0]}
		t.next = 0
	}
}

// wrote takes n bytes off the batch, and returns the Messages that ended in them.
func (t *transmitter) wrote(n int) []uint64 {
	t.written += n
	from := t.reported
	for t.reported < len(t.ends) && t.ends[t.reported] <= t.written {
		t.reported++
	}
	return t.ids[from:t.reported]
}

// stage builds the next batch.
func (t *transmitter) stage() {
	clear(t.pieces)
	t.buf, t.pieces, t.ids, t.ends = t.buf[:0], t.pieces[:0], t.ids[:0], t.ends[:0]
	t.cut, t.size, t.written, t.reported = 0, 0, 0, 0
	for t.next < len(t.queue.entries) && t.room() > minInPlace && t.size < maxBatch && len(t.pieces) < maxPieces {
		e := &t.queue.entries[t.next]
		if t.left == 0 {
			t.stageHeader(e)
		}
		if t.left > 0 {
			t.stageData(e)
		}
		if e.Len > 0 {
			continue
		}
		if e.borrowed {
			t.ids, t.ends = append(t.ids, e.ID), append(t.ends, t.size+len(t.buf)-t.cut)
		}
		t.next++
	}
	t.closePiece()
}

// room is how much data the buffer takes, whatever framing comes with it.
func (t *transmitter) room() int { return cap(t.buf) - len(t.buf) - maxFraming }

func (t *transmitter) closePiece() {
	if t.cut < len(t.buf) {
		t.addPiece(t.buf[t.cut:])
		t.cut = len(t.buf)
	}
}

func (t *transmitter) addPiece(b []byte) { t.pieces, t.size = append(t.pieces, b), t.size+len(b) }

// stageHeader begins the next PDU of e.
func (t *transmitter) stageHeader(e *entry) {
	start := len(t.buf)
	t.buf = append(append(t.buf, e.Header[:]...), e.ahs...)
	h := (*pdu.Header)(t.buf[start:])
	t.left = e.Len
	if e.Segment > 0 && e.Len > e.Segment {
		t.left = e.Segment
		clear(h[1:4])
		h.Set(pdu.StatSN, 0)
		h.Set(pdu.Residual, 0)
		e.Header.Set(pdu.DataSN, h.Get(pdu.DataSN)+1)
		e.Header.Set(pdu.BufferOffset, h.Get(pdu.BufferOffset)+uint32(t.left))
	}
	h.SetDataLen(t.left)
	t.pad, t.sum = pdu.Pad(t.left), 0
	if e.digests.Header {
		t.buf = binary.LittleEndian.AppendUint32(t.buf, crc.Update(0, t.buf[start:]))
	}
}

// stageData adds what fits of the current PDU's data, and the trailer behind the last of it.
func (t *transmitter) stageData(e *entry) {
	var data []byte
	switch {
	case e.View != nil:
		data = t.extend(min(t.left, cap(t.buf)-len(t.buf)-t.pad-digestLen))
		if e.digests.Data {
			t.sum = e.View.GatherSum(data, e.Offset, t.sum)
		} else {
			e.View.Gather(data, e.Offset)
		}
	case t.left < minInPlace:
		data = t.extend(t.left)
		copy(data, e.next(t.left))
	default:
		data = e.next(t.left)
		t.closePiece()
		t.addPiece(data)
		e.countDirect(len(data))
	}
	e.advance(len(data))
	t.left -= len(data)
	if e.digests.Data && e.View == nil {
		t.sum = crc.Update(t.sum, data)
	}
	if t.left > 0 {
		return
	}
	padding := t.extend(t.pad)
	clear(padding)
	if e.digests.Data {
		t.buf = binary.LittleEndian.AppendUint32(t.buf, crc.Update(t.sum, padding))
	}
}

// extend returns the next n bytes of the buffer.
func (t *transmitter) extend(n int) []byte {
	t.buf = t.buf[:len(t.buf)+n]
	return t.buf[len(t.buf)-n:]
}
