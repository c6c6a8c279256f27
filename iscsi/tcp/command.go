package tcp

import (
	"fmt"

	"github.com/iserctl/iserctl/internal/wire/tcpwire"
	"github.com/iserctl/iserctl/internal/wire/wirebuf"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/pdu"
)

// maxSense is the most sense data that SPC allows.
const maxSense = 252

// phase is where a command stands.
type phase uint8

const (
	unused   phase = iota
	sent           // the target has not answered
	answered       // it has, and the sender can still reach the data
)

// slot is a command in flight. Its index is the low half of the ITT.
type slot struct {
	itt   uint32
	phase phase
	lun   uint64
	write bool

	// The transfer is data, or view if it has protection work, is scattered, or may change under its digest.
	data   []byte
	view   wirebuf.View
	viewed bool
	length int // on the wire

	// moved counts the wire bytes that have arrived, or that are queued or sent.
	// The session negotiates data in order, so they begin at 0 and have no hole.
	moved  int
	direct int    // those of them that were not copied
	dataSN uint32 // of the next Data-In or R2T
	empty  uint32 // Data-Ins without data since then, which a target may or may not number
	steps  uint32 // Data-Ins and R2Ts that moved data, over all uses of the slot
	lent   int    // how many Messages the sender has yet to give back

	// The response waits here for the sender.
	response pdu.Header
	sense    []byte
	senseBuf [maxSense]byte
}

// begin makes s the slot of a command, whose data may have a digest.
func (s *slot) begin(h *pdu.Header, t *iscsi.Transfer, digested bool) error {
	if s.viewed = t.Signature.Active() || len(t.Segments) > 0 || t.Unstable && digested; s.viewed {
		data := t.Segments
		if len(data) == 0 {
			data = [][]byte{t.Data}
		}
		if err := s.view.Reset(data, t.Offset, t.Tuples, &t.Signature, t.MoreTuples...); err != nil {
			return fmt.Errorf("protect a buffer of %d bytes: %w", t.DataLen(), err)
		}
	}
	s.itt, s.phase, s.lun, s.write = h.Get(pdu.ITT), sent, h.LUN(), t.Write
	s.data, s.length, s.moved, s.direct, s.dataSN, s.empty = t.Data, t.WireLen(), 0, 0, 0, 0
	return nil
}

// next returns the n wire bytes that follow those moved.
func (s *slot) next(n int) tcpwire.Payload {
	if s.viewed {
		return tcpwire.Payload{View: &s.view, Offset: s.moved, Len: n}
	}
	return tcpwire.Payload{Bytes: s.data, Offset: s.moved, Len: n, Direct: &s.direct}
}

func (c *conn) Command(h *pdu.Header, ahs []byte, t *iscsi.Transfer) {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := &c.slots[uint16(h.Get(pdu.ITT))]
	if err := s.begin(h, t, c.terms.digests.Data); err != nil {
		c.wire.Close(err)
		return
	}
	m := tcpwire.Message{Header: *h}
	var immediate, unsolicited int
	if s.write {
		immediate, unsolicited = min(s.length, c.terms.immediate), min(s.length, c.terms.unsolicited)
	}
	if unsolicited == immediate {
		c.lend(s, &m, ahs, immediate)
		return
	}
	m.Header[1] &^= pdu.FlagFinal // Data-Out follows unasked (RFC 7143, 11.3.1)
	c.lend(s, &m, ahs, immediate)
	c.dataOut(s, pdu.NoTag, h.Get(pdu.ExpStatSN), unsolicited-immediate)
}

// dataOut queues the next n bytes of a write as one sequence (RFC 7143, 11.7).
func (c *conn) dataOut(s *slot, ttt, expStatSN uint32, n int) {
	m := tcpwire.Message{Segment: c.terms.segment}
	h := &m.Header
	h.Reset(pdu.OpDataOut, pdu.FlagFinal)
	if ttt != pdu.NoTag {
		h.SetLUN(s.lun)
	}
	h.Set(pdu.ITT, s.itt)
	h.Set(pdu.TTT, ttt)
	h.Set(pdu.ExpStatSN, expStatSN)
	h.Set(pdu.BufferOffset, uint32(s.moved))
	c.lend(s, &m, nil, n)
}

// lend queues m with the next n bytes of a write.
func (c *conn) lend(s *slot, m *tcpwire.Message, ahs []byte, n int) {
	if n > 0 {
		m.Payload, m.ID = s.next(n), uint64(uint16(s.itt))
		s.moved += n
		s.lent++
	}
	c.wire.SendMessage(m, ahs)
}

// find returns the unanswered command that h is about. The caller holds c.mu.
func (c *conn) find(h *pdu.Header) (*slot, error) {
	itt := h.Get(pdu.ITT)
	if i := int(uint16(itt)); i < len(c.slots) && c.slots[i].itt == itt && c.slots[i].phase == sent {
		return &c.slots[i], nil
	}
	return nil, fmt.Errorf("the target sent a %v for a command that is not in flight (tag %#x)", h.Opcode(), itt)
}

// answer takes in the status of a command. It returns the command's slot if the
// sender is done with its data, and nil if released will.
func (c *conn) answer(h *pdu.Header, sense []byte) (*slot, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	s, err := c.find(h)
	if err != nil {
		return nil, err
	}
	if s.lent == 0 {
		s.phase = unused
		return s, nil
	}
	s.phase, s.response = answered, *h
	s.sense = s.senseBuf[:copy(s.senseBuf[:], sense)]
	return nil, nil
}

// released takes a Message back from the sender. It returns the slot if its
// response was waiting for that.
func (c *conn) released(index uint64) *slot {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := &c.slots[index]
	if s.lent--; s.lent > 0 || s.phase != answered {
		return nil
	}
	s.phase = unused
	return s
}

func (c *conn) Cancel(h *pdu.Header) {
	// The only error is that the command has had its response.
	if s, _ := c.answer(h, nil); s != nil {
		if err := c.finish(s, h, nil); err != nil {
			c.wire.Close(err)
		}
	}
}

// finish completes a command whose buffers the wire has given back. The slot
// needs no lock: the session does not use it again before it has heard.
func (c *conn) finish(s *slot, h *pdu.Header, sense []byte) error {
	p := iscsi.Placement{Filled: s.moved, Direct: min(s.direct, s.moved)} // some may have been sent twice
	if s.viewed {
		p.PI = s.view.Finish()
	}
	s.data = nil
	return c.up.Response(h, sense, p)
}
