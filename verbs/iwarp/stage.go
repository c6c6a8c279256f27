package iwarp

import (
	"errors"

	"github.com/iserctl/iserctl/verbs"
)

// stageLen is the size of the staging buffer. With the data that passes through
// it, it fits a core's second-level cache.
const stageLen = 256 << 10

// transmitter turns messages into FPDUs. It belongs to the token's holder.
type transmitter struct {
	socketWriter
	msn [numQueues]uint32 // the last one used

	current message // of the work at the front of the queue
	working bool    // current is begun
	// responding gives the wire to the first Read Response until it is staged.
	responding bool
	// workBytes counts what was staged while a Read Response waited.
	workBytes int

	request     [readRequestLen]byte
	requestList [1][]byte
}

// stage encodes what can run, until the buffer is full. Messages follow one
// another whole. The caller has the token and holds c.mu, which is released
// during copies.
func (c *conn) stage() {
	t := &c.tx
	for room := true; c.phase != ended; {
		var err error
		switch {
		case !room:
			c.dirty = true
			return
		case c.empty != 0 && !t.working && !t.responding:
			if room, err = c.stageEmpty(c.empty); room {
				c.empty = 0
			}
		case c.workReady():
			w := c.work.front()
			id := w.id
			if room, err = c.stageWork(w); err != nil {
				err = failedWork(id, err)
			}
		case !c.responses.empty():
			t.responding = true
			if room, err = c.stageMessage(c.responses.front()); room {
				c.responses.Drop()
				t.responding, t.workBytes = false, 0
			}
		default:
			c.dirty = false
			return
		}
		if err != nil {
			c.failLocked(err)
		}
	}
}

// workReady reports whether the first work request can make progress.
func (c *conn) workReady() bool {
	if c.work.empty() {
		return false
	}
	switch w := c.work.front(); {
	case c.tx.working:
		return true
	case w.fence && !c.reads.empty(), w.signal && c.completions.full():
		return false
	case w.op == verbs.OpRegister, w.op == verbs.OpInvalidate:
		return true
	case c.tx.responding, !c.mayTransmit:
		return false
	case w.op == verbs.OpRead, w.op == verbs.OpReadInvalidate:
		return c.reads.Len()+c.readyReads < max(c.ord, 1) // with an ORD of 0 it runs, and fails
	}
	return true
}

// stageWork runs w, and retires it unless the buffer fills first.
func (c *conn) stageWork(w *work) (done bool, err error) {
	switch w.op {
	case verbs.OpRegister:
		done, err = true, w.region.register()
	case verbs.OpInvalidate:
		done, err = true, w.region.invalidate()
	default:
		done, err = c.stageTransfer(w)
	}
	if !done || err != nil {
		return false, err
	}
	if w.signal {
		*c.completions.Add() = completion{w.id, c.readsDone + uint64(c.reads.Len())}
	}
	if w.op == verbs.OpSend {
		c.spareSends = append(c.spareSends, w.local[0][:0])
	}
	c.work.Drop()
	return true, nil
}

func (c *conn) stageTransfer(w *work) (done bool, err error) {
	t := &c.tx
	if !t.working {
		if err := c.begin(w); err != nil {
			return false, err
		}
	}
	before := t.staged
	done, err = c.stageMessage(&t.current)
	t.working = !done
	// Work goes first, since it is mostly small, but it may not starve the peer's Reads.
	if !c.responses.empty() {
		t.workBytes += t.staged - before
		t.responding = done && t.workBytes >= maxSegment
	}
	return done, err
}

// begin makes w the current message.
func (c *conn) begin(w *work) error {
	t := &c.tx
	m := &t.current
	*m = message{list: w.local[:], left: listLen(w.local[:]), tail: w.tail}
	if w.tail != nil {
		if m.left == 0 {
			m.stride = w.tail.Stride()
		}
		m.left += w.tail.Len()
	}
	switch w.op {
	case verbs.OpSend:
		m.header = t.untagged(queueSend, opSend)
		if w.remoteKey != 0 {
			m.opcode, m.stag = opSendInvalidate, w.remoteKey
		}
		return nil
	case verbs.OpWrite:
		m.header = header{tagged: true, opcode: opWrite, stag: w.remoteKey, addr: w.remoteAddr}
		if w.region == nil {
			return nil
		}
		return w.region.beginWrite(m)
	}
	if c.ord == 0 {
		return errors.New("the handshake allowed us no RDMA Reads")
	}
	window, err := w.region.beginRead()
	if err != nil {
		return err
	}
	*c.reads.Add() = read{w.region, window, w.op == verbs.OpReadInvalidate}
	req := readRequest{
		sink: window.Key, sinkAddr: window.Base, size: uint32(window.Len),
		source: w.remoteKey, sourceAddr: w.remoteAddr,
	}
	req.encode(&t.request)
	t.requestList[0] = t.request[:]
	m.header, m.list, m.left = t.untagged(queueRead, opReadRequest), t.requestList[:], readRequestLen
	return nil
}

// untagged returns the first header of a queue's next message.
func (t *transmitter) untagged(queue uint32, opcode uint8) header {
	t.msn[queue]++
	return header{opcode: opcode, queue: queue, msn: t.msn[queue]}
}

// stageMessage is transmitter.encode without c.mu.
func (c *conn) stageMessage(m *message) (done bool, err error) {
	c.mu.Unlock()
	defer c.mu.Lock()
	return c.tx.encode(m)
}
