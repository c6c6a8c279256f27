package iscsitest

import (
	"github.com/iserctl/iserctl/internal/wire/wirebuf"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/pdu"
	"github.com/iserctl/iserctl/iscsi/scsi"
)

// Request is a PDU from the initiator.
type Request struct {
	pdu.Header
	Data []byte // of a PDU that is no command
	CDB  []byte

	transfer iscsi.Transfer
}

// Text returns the keys of a login or text request.
func (r *Request) Text() pdu.Text {
	text, _ := pdu.ParseText(r.Data) // no keys fail the test that reads them
	return text
}

func (r *Request) view() *wirebuf.View {
	v := new(wirebuf.View)
	t := &r.transfer
	data := t.Segments
	if len(data) == 0 {
		data = [][]byte{t.Data}
	}
	if err := v.Reset(data, t.Offset, t.Tuples, &t.Signature, t.MoreTuples...); err != nil {
		panic(err)
	}
	return v
}

// Fetch returns the wire bytes of a write.
func (r *Request) Fetch() []byte {
	v := r.view()
	defer v.Finish()
	wire := make([]byte, v.Len())
	v.Gather(wire, 0)
	return wire
}

// Conn is the target's end of a connection.
type Conn struct {
	// Portal is the name that was dialled.
	Portal string
	// Window is how many commands each reply leaves room for.
	Window uint32
	// StatSN is that of the next reply.
	StatSN uint32
	// HangUp, if set, makes Next return nil once it is closed.
	HangUp <-chan struct{}
	// ISID is the initiator's, once AcceptLogin has run.
	ISID [6]byte

	expCmdSN uint32
	mover    *mover
	up       iscsi.Receiver
}

// Next waits for a request. It returns nil once the initiator has closed.
func (c *Conn) Next() *Request {
	select {
	case r := <-c.mover.requests:
		if c.expCmdSN = r.Get(pdu.CmdSN); !r.Immediate() {
			c.expCmdSN++
		}
		return r
	case <-c.mover.closed:
		return nil
	case <-c.HangUp:
		return nil
	}
}

// Backlog returns how many requests Next has ready.
func (c *Conn) Backlog() int { return len(c.mover.requests) }

// Closed is closed when the initiator has ended the connection.
func (c *Conn) Closed() <-chan struct{} { return c.mover.closed }

// Nudges returns how often the initiator called Nudge.
func (c *Conn) Nudges() int {
	c.mover.mu.Lock()
	defer c.mover.mu.Unlock()
	return c.mover.nudges
}

// Move has the initiator see some data of r move, or of an unknown command if r is nil.
func (c *Conn) Move(r *Request) {
	c.mover.mu.Lock()
	defer c.mover.mu.Unlock()
	if c.mover.data++; r != nil {
		c.mover.steps[uint16(r.Get(pdu.ITT))]++
	}
}

// Header starts a PDU with the connection's sequence numbers.
func (c *Conn) Header(op pdu.Opcode, itt uint32) *pdu.Header {
	h := new(pdu.Header)
	h.Reset(op, pdu.FlagFinal)
	h.Set(pdu.ITT, itt)
	h.Set(pdu.StatSN, c.StatSN)
	h.Set(pdu.ExpCmdSN, c.expCmdSN)
	h.Set(pdu.MaxCmdSN, c.expCmdSN+c.Window-1)
	if op == pdu.OpNOPIn {
		h.Set(pdu.TTT, pdu.NoTag)
	}
	if op != pdu.OpNOPIn || itt != pdu.NoTag {
		c.StatSN++
	}
	return h
}

// Send delivers a PDU that belongs to no command.
func (c *Conn) Send(h *pdu.Header, data []byte) { c.endBatch(c.up.Control(h, data)) }

// Fail ends the connection as a datamover does that cannot decode what has come.
func (c *Conn) Fail(cause error) { c.endBatch(cause) }

func (c *Conn) endBatch(err error) {
	if err != nil {
		c.mover.Close(err)
		return
	}
	c.up.BatchEnd()
	c.mover.Kick()
}

// Acknowledge sends the plain success reply to a ping, a logout or a task management request.
func (c *Conn) Acknowledge(r *Request) { c.Send(c.Header(r.Opcode()|0x20, r.Get(pdu.ITT)), nil) }

// AnswerLogin replies to a Login Request in its own stage.
func (c *Conn) AnswerLogin(r *Request, reply pdu.Login, data []byte) {
	var asked pdu.Login
	asked.Decode(&r.Header)
	c.ISID = asked.ISID
	reply.Current, reply.Next, reply.ISID = asked.Current, asked.Next, asked.ISID
	h := c.Header(pdu.OpLoginResponse, r.Get(pdu.ITT))
	reply.Encode(h)
	c.Send(h, data)
}

// AcceptLogin lets the initiator through both stages, and says text in the first.
func (c *Conn) AcceptLogin(text ...pdu.Pair) bool {
	for range 2 {
		r := c.Next()
		if r == nil {
			return false
		}
		c.AnswerLogin(r, pdu.Login{Transit: true}, pdu.Text(text).Bytes())
		text = nil
	}
	return true
}

// Answer is how a command ends. The zero value is a success with no data.
type Answer struct {
	Status scsi.Status
	Sense  scsi.Sense // makes the status CHECK CONDITION, unless zero
	// Data is the wire bytes of a read. It is cut to fit.
	Data []byte
	// Residual is an underflow, or if negative an overflow.
	Residual int
	// Response, unless zero, is the iSCSI response code of a command that has no status.
	Response uint8
}

// Respond ends a command.
func (c *Conn) Respond(r *Request, a Answer) {
	h := c.Header(pdu.OpResponse, r.Get(pdu.ITT))
	var sense []byte
	if a.Sense != (scsi.Sense{}) {
		a.Status, sense = scsi.StatusCheckCondition, a.Sense.Append(nil, false)
	}
	h.SetOutcome(a.Response, uint8(a.Status))
	if a.Residual > 0 {
		h[1] |= pdu.FlagUnderflow
	} else if a.Residual < 0 {
		h[1] |= pdu.FlagOverflow
	}
	h.Set(pdu.Residual, uint32(max(a.Residual, -a.Residual)))

	p := iscsi.Placement{Filled: -1}
	if r.transfer.DataLen() > 0 && !r.transfer.Write {
		v := r.view()
		v.Place(a.Data[:min(len(a.Data), v.Len())], 0)
		p.Filled = v.Filled()
		p.PI = v.Finish()
	}
	c.endBatch(c.up.Response(h, sense, p))
}

// Run serves until the initiator leaves or command returns false. It answers
// whatever is not a SCSI command with success.
func (c *Conn) Run(command func(*Request) bool) {
	for r := c.Next(); r != nil; r = c.Next() {
		if r.Opcode() != pdu.OpCommand {
			c.Acknowledge(r)
		} else if !command(r) {
			return
		}
	}
}
