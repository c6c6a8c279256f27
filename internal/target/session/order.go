package session

import (
	"bytes"
	"errors"

	"github.com/iserctl/iserctl/iscsi/pdu"
)

// order is the numbering of requests and responses (RFC 7143, 4.2.2).
type order struct {
	statSN             uint32
	expCmdSN, maxCmdSN uint32
	immediate          int // requests outside the window that await an answer

	// early holds requests that came before their turn, by CmdSN. A nil entry is a
	// number that counts as received.
	early map[uint32]*Request
	// deferred holds immediate functions that wait for the commands they affect.
	deferred []*Request
}

// Receive takes a PDU and keeps no reference to it. Call Run after a batch of them.
func (s *Session) Receive(r *Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.stopped || s.leaving {
		return
	}
	h := r.Header
	switch sn := h.Get(pdu.CmdSN); {
	case h.Opcode() == pdu.OpDataOut && s.cfg.MaxUnsolicited > 0:
		s.dataOut(r)
	case !s.takes(h.Opcode()):
		s.reject(h, pdu.RejectProtocolError)
	case h.Immediate():
		s.receiveImmediate(r)
	case !s.inWindow(sn): // silently, as the standard demands
	case sn == s.expCmdSN:
		s.deliver(r)
	case s.announcesData(h):
		// Its data would find no task. One connection has no reason to reorder (RFC 7143, 4.2.2.1).
		s.fail(errors.New("a command with unsolicited Data-Out came before its turn"))
	default:
		if _, duplicate := s.early[sn]; !duplicate {
			s.hold(sn, r.clone())
		}
	}
	if len(s.early) > 0 || len(s.deferred) > 0 {
		s.catchUp()
	}
}

// takes reports whether op is a request with a CmdSN that this kind of session
// serves (RFC 7143, 4.3).
func (s *Session) takes(op pdu.Opcode) bool {
	return op == pdu.OpText || op == pdu.OpLogout ||
		!s.cfg.Discovery && (op == pdu.OpCommand || op == pdu.OpNOPOut || op == pdu.OpTaskManagement)
}

func (s *Session) inWindow(sn uint32) bool { return sn-s.expCmdSN < s.maxCmdSN+1-s.expCmdSN }

func (s *Session) receiveImmediate(r *Request) {
	h := r.Header
	// Pings, text and logouts are never turned away: they hold nothing, or end everything.
	switch op := h.Opcode(); {
	case (op == pdu.OpCommand || op == pdu.OpTaskManagement) && s.immediate+len(s.deferred) >= MaxImmediate:
		s.reject(h, pdu.RejectImmediate)
	case op == pdu.OpTaskManagement && h.Function() != pdu.FunctionAbortTask && s.awaits(h):
		s.deferred = append(s.deferred, r.clone())
	default:
		s.deliver(r)
	}
}

// awaits reports whether commands that were sent before h are still to come
// (RFC 7143, 4.2.3.3).
func (s *Session) awaits(h *pdu.Header) bool { return s.inWindow(h.Get(pdu.CmdSN) - 1) }

func (s *Session) hold(sn uint32, r *Request) {
	if s.early == nil {
		s.early = make(map[uint32]*Request)
	}
	s.early[sn] = r
}

// catchUp delivers the requests whose turn has come.
func (s *Session) catchUp() {
	for !s.leaving && !s.stopped {
		if len(s.deferred) > 0 && !s.awaits(s.deferred[0].Header) {
			r := s.deferred[0]
			s.deferred = s.deferred[1:]
			s.deliver(r)
			continue
		}
		r, ok := s.early[s.expCmdSN]
		if !ok {
			return
		}
		delete(s.early, s.expCmdSN)
		if r != nil {
			s.deliver(r)
		} else {
			s.expCmdSN++
			s.maxCmdSN++
		}
	}
}

// deliver acts on a request whose turn it is. One that is rejected leaves its
// CmdSN unused (RFC 7143, 7.3).
func (s *Session) deliver(r *Request) {
	h := r.Header
	switch op := h.Opcode(); {
	case op == pdu.OpNOPOut:
		s.ping(r)
	case h.Get(pdu.ITT) == pdu.NoTag:
		s.reject(h, pdu.RejectInvalidField)
	case op == pdu.OpCommand:
		s.command(r)
	case op == pdu.OpTaskManagement:
		s.manage(h)
	case op == pdu.OpLogout:
		s.logout(h)
	default:
		s.text(r)
	}
}

// ticket stands for a request that was accepted and awaits its answer.
type ticket struct {
	itt       uint32
	immediate bool
}

// accept counts a request as received.
func (s *Session) accept(h *pdu.Header) ticket {
	if h.Immediate() {
		s.immediate++
	} else {
		s.expCmdSN++
	}
	return ticket{h.Get(pdu.ITT), h.Immediate()}
}

// retire gives a request's place back, just before its answer if it gets one.
func (s *Session) retire(t ticket) {
	if t.immediate {
		s.immediate--
	} else {
		s.maxCmdSN++
	}
}

func (s *Session) reject(h *pdu.Header, reason uint8) {
	s.begin(pdu.OpReject, pdu.NoTag).SetOutcome(reason, 0)
	s.send(h[:])
}

// ping answers a NOP-Out, unless it asks for no answer (RFC 7143, 11.18).
func (s *Session) ping(r *Request) {
	t := s.accept(r.Header)
	s.retire(t)
	if t.itt != pdu.NoTag {
		s.begin(pdu.OpNOPIn, t.itt).Set(pdu.TTT, pdu.NoTag)
		s.send(r.Data[:min(len(r.Data), s.cfg.MaxSegment)])
	}
}

func (r *Request) clone() *Request {
	h := *r.Header
	return &Request{&h, bytes.Clone(r.AHS), bytes.Clone(r.Data), r.Buffers}
}
