package tcplink

import (
	"sync/atomic"

	"github.com/iserctl/iserctl/internal/target/device"
	"github.com/iserctl/iserctl/internal/target/session"
	"github.com/iserctl/iserctl/internal/wire/tcpwire"
	"github.com/iserctl/iserctl/internal/wire/wirebuf"
	"github.com/iserctl/iserctl/iscsi/pdu"
	"github.com/iserctl/iserctl/pi"
)

// transfer is the data of one command on its way. The session's lock guards it,
// but while awaited is set it belongs to the receiving goroutine.
type transfer struct {
	// The stream is data as it lies, or view if that has to be converted.
	data      []byte
	view      wirebuf.View
	converted bool

	// In wire bytes: all of it, what has arrived or is queued, and where the turn ends.
	length, done, turnEnd int

	bad pi.Mismatch
	err error

	// Of the R2T under way.
	awaited atomic.Uint32 // its transfer tag, or 0
	round   uint16        // tells that tag from the slot's earlier ones
	itt     uint32
	dataSN  uint32
}

// next returns the n wire bytes that follow those done.
func (x *transfer) next(n int) tcpwire.Payload {
	if x.converted {
		return tcpwire.Payload{View: &x.view, Offset: x.done, Len: n}
	}
	return tcpwire.Payload{Bytes: x.data, Offset: x.done, Len: n}
}

// Start implements session.Link.
func (l *Link) Start(t *session.Task) {
	x, sig := &l.transfers[t.Slot], t.Signature
	x.data, x.length, x.done, x.bad, x.err = t.Data, t.WireLen(), len(t.Unsolicited), pi.Mismatch{}, nil
	x.converted = sig.Active()
	if x.converted && t.Dir == device.In {
		// A check up front lets the status ride on the data, and lets blocks that
		// go without their tuples leave with no copy.
		x.bad = pi.Verify(sig.Params, t.Data, t.Tuples).First
		x.converted, sig.Check = sig.Wire, 0
	}
	if !x.converted {
		return
	}
	if x.err = x.view.Reset([][]byte{t.Data}, 0, t.Tuples, &sig); x.err == nil {
		x.view.Place(t.Unsolicited, 0)
	}
}

// Plan implements session.Link.
func (l *Link) Plan(t *session.Task) (session.Step, error) {
	x, most := &l.transfers[t.Slot], l.terms.MaxBurst
	if t.Dir == device.In {
		most *= burstsPerTurn
	}
	switch x.turnEnd = min(x.done+most, x.length); {
	case x.done == x.length, x.bad.Field != 0:
		return session.Settled, x.err
	case t.Dir == device.In && x.turnEnd == x.length:
		return session.Certain, x.err
	}
	return session.Open, x.err
}

// Move implements session.Link.
func (l *Link) Move(t *session.Task, now session.Numbers, response *pdu.Header) {
	var h pdu.Header
	h.Set(pdu.ITT, t.ITT())
	h.Set(pdu.ExpCmdSN, now.ExpCmdSN)
	h.Set(pdu.MaxCmdSN, now.MaxCmdSN)
	if t.Dir == device.In {
		l.sendData(t, &h, response)
		return
	}
	h.Set(pdu.StatSN, now.StatSN) // shown, and not used up (RFC 7143, 11.8.3)
	l.solicit(t, &h)
}

// Finish implements session.Link.
func (l *Link) Finish(t *session.Task) (over bool, bad pi.Mismatch, err error) {
	x := &l.transfers[t.Slot]
	if x.done < x.length || x.err != nil {
		return false, x.bad, x.err
	}
	if x.converted {
		bad = x.view.Finish().First
	}
	return true, bad, nil
}
