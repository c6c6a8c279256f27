package iscsi

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/iserctl/iserctl/iscsi/pdu"
	"github.com/iserctl/iserctl/iscsi/scsi"
)

// receiver keeps the Receiver methods out of a Session's own method set.
type receiver Session

// ErrAskedToLeave is why a session ended that logged out at the target's request.
var ErrAskedToLeave = errors.New("the target asked us to log out")

func (r *receiver) Response(h *pdu.Header, sense []byte, p Placement) error {
	s := (*Session)(r)
	itt := h.Get(pdu.ITT)
	index := uint16(itt)
	s.mu.Lock()
	if !s.inFlight(itt) {
		s.mu.Unlock()
		return fmt.Errorf("the target answered a command that is not in flight (tag %#x)", itt)
	}
	t := s.slots[index].task
	s.slots[index].task = nil
	s.free = append(s.free, index)
	// h and sense may lie in the datamover's slot, which the next command takes.
	t.settle(h, sense, p)
	if scsi.Status(h.Status()) != scsi.StatusTaskAborted { // or each abort would delay the next
		s.progress.note(s.slots[index].cmdSN)
	}
	s.observe(h)
	s.dispatch()
	s.checkDrained()
	s.mu.Unlock()

	t.Done(t)
	return nil
}

func (r *receiver) Control(h *pdu.Header, data []byte) error {
	s := (*Session)(r)
	if h.Opcode() == pdu.OpTaskManagementResponse && h.Get(pdu.ITT) >= escalationTag {
		return s.managed(h)
	}
	if err := s.control(h, data); err != nil {
		return err
	}
	if h.Opcode() == pdu.OpAsync {
		return s.async(h, data)
	}
	return nil
}

func (s *Session) control(h *pdu.Header, data []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	op := h.Opcode()
	if op == pdu.OpLoginResponse {
		if err := s.answer(h, data); err != nil {
			return err
		}
		// The login sets the counters: there is nothing yet to compare them with.
		s.expStatSN, s.maxCmdSN = h.Get(pdu.StatSN)+1, h.Get(pdu.MaxCmdSN)
		return nil
	}
	if s.mover == nil {
		return fmt.Errorf("the target sent a %v before the login", op)
	}
	s.observe(h)
	s.dispatch()
	switch {
	case op == pdu.OpAsync:
		return nil
	case op == pdu.OpReject:
		return s.rejected(h, data)
	case op == pdu.OpNOPIn && h.Get(pdu.ITT) == pdu.NoTag:
		s.answerPing(h)
		return nil
	}
	return s.answer(h, data)
}

// observe takes in the sequence numbers of a PDU from the target. Responses can
// get here out of order, so each counter only moves forward.
func (s *Session) observe(h *pdu.Header) {
	s.heard = s.now
	// RFC 7143, 4.2.2.1: a window that ends before it starts says nothing.
	if maxSN := h.Get(pdu.MaxCmdSN); !pdu.Before(maxSN, h.Get(pdu.ExpCmdSN)-1) && pdu.Before(s.maxCmdSN, maxSN) {
		s.maxCmdSN = maxSN
	}
	// RFC 7143, 11.19.2: a NOP-In that answers nothing does not use up a StatSN.
	if h.Opcode() == pdu.OpNOPIn && h.Get(pdu.ITT) == pdu.NoTag {
		return
	}
	if next := h.Get(pdu.StatSN) + 1; pdu.Before(s.expStatSN, next) {
		s.expStatSN = next
	}
}

// answerPing answers a NOP-In only if it asks for that (RFC 7143, 11.19). An
// answer that was not asked for costs the Linux target a receive buffer for
// good, and makes tgt hang up.
func (s *Session) answerPing(ping *pdu.Header) {
	if ping.Get(pdu.TTT) == pdu.NoTag {
		return
	}
	h := &s.header
	h.Reset(pdu.OpNOPOut, pdu.FlagFinal)
	h.SetImmediate()
	h.SetLUN(ping.LUN())
	h.Set(pdu.ITT, pdu.NoTag)
	h.Set(pdu.TTT, ping.Get(pdu.TTT))
	s.number(h)
	s.mover.Send(h, nil)
}

// rejected ends the session if the Reject leaves something waiting for ever. A rejected
// command also leaves a gap in the CmdSN order, and level 0 has no way to fill it.
func (s *Session) rejected(h *pdu.Header, data []byte) error {
	if len(data) < pdu.HeaderLen {
		return fmt.Errorf("the target rejected a PDU (reason %d)", h.Response())
	}
	ours := (*pdu.Header)(data)
	switch op, itt := ours.Opcode(), ours.Get(pdu.ITT); {
	case op == pdu.OpNOPOut && itt == pdu.NoTag:
		if h.Response() == pdu.RejectImmediate {
			s.answerPing(ours) // the target still waits for it
		}
	case op == pdu.OpNOPOut:
		// A refusal is as much a sign of life as an answer.
		if c := s.calls[itt]; c != nil && c.want == pdu.OpNOPIn {
			delete(s.calls, itt)
			c.reply <- reply{Header: *h}
		}
	case op == pdu.OpDataOut && !s.inFlight(itt): // it crossed the command's response
	default:
		return fmt.Errorf("the target rejected a %s (reason %d)", op, h.Response())
	}
	return nil
}

func (s *Session) inFlight(itt uint32) bool {
	i := int(uint16(itt))
	return i < len(s.slots) && s.slots[i].task != nil && s.slots[i].itt == itt
}

// async acts on an Asynchronous Message (RFC 7143, 11.9.1).
func (s *Session) async(h *pdu.Header, data []byte) error {
	switch h.AsyncEvent() {
	case pdu.AsyncSCSI:
		if sense, err := scsi.ParseSense(pdu.Sense(data)); err == nil && s.cfg.Attention != nil {
			s.cfg.Attention(scsi.LUN(h.LUN()), sense)
		}
	case pdu.AsyncLogout, pdu.AsyncNegotiate: // a new login negotiates too
		if s.cfg.AskedToLeave != nil {
			s.cfg.AskedToLeave()
		} else {
			s.askToLeave(ErrAskedToLeave)
		}
	case pdu.AsyncDropConnection, pdu.AsyncDropSession:
		// Parameter1 names the connection, and ours has the CID 0.
		if h.AsyncEvent() == pdu.AsyncDropConnection && binary.BigEndian.Uint16(h[38:]) != 0 {
			return nil
		}
		return errors.New("the target announced that it drops the connection")
	}
	return nil
}

func (r *receiver) BatchEnd() {
	if r.cfg.BatchEnd != nil {
		r.cfg.BatchEnd()
	}
}

func (r *receiver) Closed(cause error) {
	s := (*Session)(r)
	s.mu.Lock()
	s.state = closed
	s.cause = cmp.Or(s.cause, cause, errLoggedOut)
	lost := &LostError{s.cause}
	var tasks []*Task
	for i := range s.slots {
		if t := s.slots[i].task; t != nil {
			s.slots[i].task = nil
			tasks = append(tasks, t)
		}
	}
	for s.waiting.Len() > 0 {
		tasks = append(tasks, s.waiting.Pop())
	}
	s.mu.Unlock()

	for _, t := range tasks {
		t.Err, t.Moved = lost, 0
		t.Done(t)
	}
	r.BatchEnd()
	close(s.gone)
}
