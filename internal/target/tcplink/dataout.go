package tcplink

import (
	"fmt"

	"github.com/iserctl/iserctl/internal/target/session"
	"github.com/iserctl/iserctl/internal/wire/tcpwire"
	"github.com/iserctl/iserctl/iscsi/pdu"
)

// slotOf returns the slot in a transfer tag. The high half is the slot's round,
// which is never 0.
func slotOf(ttt uint32) int { return int(uint16(ttt)) }

// solicit completes h as the R2T for a turn, and queues it (RFC 7143, 11.8).
func (l *Link) solicit(t *session.Task, h *pdu.Header) {
	x := &l.transfers[t.Slot]
	x.round, x.itt, x.dataSN = max(x.round+1, 1), t.ITT(), 0
	ttt := uint32(x.round)<<16 | uint32(t.Slot)
	h[0], h[1] = byte(pdu.OpR2T), pdu.FlagFinal
	h.SetLUN(uint64(t.LUN))
	h.Set(pdu.TTT, ttt)
	h.Set(pdu.DataSN, t.DataSN)
	h.Set(pdu.BufferOffset, uint32(x.done))
	h.Set(pdu.DesiredLen, uint32(x.turnEnd-x.done))
	t.DataSN++
	x.awaited.Store(ttt)
	l.Send(h, nil)
}

// Cancel implements session.Link. It gives up an R2T, and drops what still comes
// for it. RFC 7143, 4.2.3.3 would have a target wait for that data, but Linux
// sends none for a task that it is aborting, unless FastAbort is turned off.
func (l *Link) Cancel(t *session.Task) bool {
	if l.transfers[t.Slot].awaited.Swap(0) == 0 {
		return false
	}
	l.cancelled = true
	return true
}

// admit checks the header of a Data-Out that answers an R2T, before any of its
// data is placed.
func (l *Link) admit(h *pdu.Header) (to tcpwire.Payload, err error) {
	ttt := h.Get(pdu.TTT)
	x := l.awaiting(ttt)
	switch l.filling = x; {
	case x == nil && l.cancelled:
	case x == nil:
		err = fmt.Errorf("a Data-Out has the transfer tag %#x, which no open R2T has", ttt)
	case h.Get(pdu.ITT) != x.itt:
		err = fmt.Errorf("a Data-Out for task %#x answers the R2T of task %#x", h.Get(pdu.ITT), x.itt)
	case x.err != nil: // the rest of the burst is dropped
	case !session.InSequence(h, x.dataSN, x.done):
		x.err = session.ErrSequence
	case h.DataLen() > x.turnEnd-x.done:
		x.err = session.ErrWrongAmount
	default:
		to = x.next(h.DataLen())
	}
	return to, err
}

// awaiting returns the transfer whose open R2T has this tag, or nil.
func (l *Link) awaiting(ttt uint32) *transfer {
	if slot := slotOf(ttt); ttt != 0 && slot < len(l.transfers) && l.transfers[slot].awaited.Load() == ttt {
		return &l.transfers[slot]
	}
	return nil
}

// arrived counts the Data-Out that admit saw, now that its digest has passed.
func (l *Link) arrived(h *pdu.Header) {
	x := l.filling
	if x == nil {
		return
	}
	x.done += h.DataLen()
	x.dataSN++
	if h.Flags()&pdu.FlagFinal == 0 {
		return
	}
	if x.err == nil && x.done < x.turnEnd {
		x.err = session.ErrWrongAmount
	}
	l.up.Moved(slotOf(x.awaited.Swap(0)))
}
