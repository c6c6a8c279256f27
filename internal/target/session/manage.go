package session

import (
	"github.com/iserctl/iserctl/internal/base/fifo"
	"github.com/iserctl/iserctl/internal/target/login"
	"github.com/iserctl/iserctl/iscsi/pdu"
	"github.com/iserctl/iserctl/iscsi/scsi"
)

const (
	functionReassign   = 8 // RFC 7143, 11.5.1
	functionNoReassign = 4 // RFC 7143, 11.6.1

	// The reasons for a logout (RFC 7143, 11.14.1), and its outcomes (11.15.1).
	logoutSession    = 0
	logoutConnection = 1
	logoutRecovery   = 2
	logoutDone       = 0
	logoutNoCID      = 1
	logoutNoRecovery = 2
)

// fences holds back the responses to task management and logout. Each promises
// that the commands it ended will touch neither the files nor the initiator's
// buffers again.
type fences struct {
	pending  []fence
	aborting int // aborted tasks that have not ended
	clearing int // functions at work on other sessions

	leaving   bool // a logout is accepted, so no further request is
	loggedOut bool // and it is answered
}

type fence struct {
	ticket
	op      pdu.Opcode
	outcome uint8
}

// manage runs a Task Management Function Request (RFC 7143, 11.5).
func (s *Session) manage(h *pdu.Header) {
	f := fence{s.accept(h), pdu.OpTaskManagementResponse, pdu.FunctionComplete}
	lun := scsi.LUN(h.LUN())
	onLUN := func(t *Task) bool { return t.LUN == lun }
	switch function := h.Function(); {
	case function == functionReassign:
		f.outcome = functionNoReassign
	case function == pdu.FunctionAbortTask:
		f.outcome = s.abortTask(h)
	case function != pdu.FunctionAbortTaskSet && function != pdu.FunctionClearTaskSet && function != pdu.FunctionLUNReset:
		f.outcome = pdu.FunctionNotSupported
	case !s.cfg.Nexus.HasLUN(lun):
		f.outcome = pdu.FunctionNoLUN
	case function == pdu.FunctionAbortTaskSet:
		s.abort(onLUN)
	case function == pdu.FunctionClearTaskSet:
		s.abort(onLUN)
		s.clear(s.cfg.Nexus.ClearTaskSet, lun)
	default:
		s.abort(onLUN)
		s.clear(s.cfg.Nexus.ResetLUN, lun)
	}
	s.pending = append(s.pending, f)
	s.answerFences()
}

// abortTask follows the three cases of RFC 7143, 11.6.1.
func (s *Session) abortTask(h *pdu.Header) (outcome uint8) {
	itt, sn := h.Get(pdu.ReferencedITT), h.Get(pdu.RefCmdSN)
	switch {
	case s.abort(func(t *Task) bool { return t.itt == itt }):
	case s.inWindow(sn) && pdu.Before(sn, h.Get(pdu.CmdSN)):
		s.hold(sn, nil)
	default:
		return pdu.FunctionNoTask
	}
	return pdu.FunctionComplete
}

// abort marks the live tasks that match, and reports whether there were any.
// One that is in file I/O, or in a turn that the Link cannot cancel, ends when that does.
func (s *Session) abort(match func(*Task) bool) (found bool) {
	var cancelled fifo.Queue[*Task]
	for _, t := range s.live {
		if !match(t) {
			continue
		}
		if found = true; !t.aborted {
			t.aborted = true
			s.aborting++
		}
		if s.cfg.Link.Cancel(t) {
			cancelled.Push(t)
		}
	}
	s.endAborted(&cancelled)
	for _, l := range s.lanes {
		if l != nil {
			s.endAborted(&l.waiting)
			s.endAborted(&l.unserved)
		}
	}
	s.endAborted(&s.stalled)
	s.endAborted(&s.ready)
	return found
}

// endAborted removes the aborted tasks from q, and ends them.
func (s *Session) endAborted(q *fifo.Queue[*Task]) {
	for range q.Len() {
		if t := q.Pop(); t.aborted {
			s.end(t)
		} else {
			q.Push(t)
		}
	}
}

// clear runs a function that waits for the file I/O of every session.
func (s *Session) clear(function func(scsi.LUN) bool, lun scsi.LUN) {
	s.clearing++
	s.wg.Go(func() {
		function(lun)
		s.mu.Lock()
		defer s.mu.Unlock()
		s.clearing--
		if !s.stopped {
			s.answerFences()
			s.run()
		}
	})
}

// logout runs a Logout Request. It ends the commands silently (RFC 7143, 11.14.5).
func (s *Session) logout(h *pdu.Header) {
	reason := h.Function()
	if reason > logoutRecovery || s.cfg.Discovery && reason != logoutSession {
		s.reject(h, pdu.RejectInvalidField)
		return
	}
	f := fence{s.accept(h), pdu.OpLogoutResponse, logoutDone}
	switch {
	case reason == logoutRecovery:
		f.outcome = logoutNoRecovery
	case reason == logoutConnection && login.CID(h) != s.cfg.CID:
		f.outcome = logoutNoCID
	default:
		s.leaving = true
		s.abort(func(*Task) bool { return true })
		s.pending = append(s.pending, f)
		s.answerFences()
		return
	}
	s.answer(f)
}

// answerFences sends the responses that are held back, once they are true.
func (s *Session) answerFences() {
	if s.aborting > 0 || s.clearing > 0 {
		return
	}
	for _, f := range s.pending {
		s.answer(f)
		s.loggedOut = f.op == pdu.OpLogoutResponse
	}
	s.pending = s.pending[:0]
}

func (s *Session) answer(f fence) {
	s.retire(f.ticket)
	s.begin(f.op, f.itt).SetOutcome(f.outcome, 0)
	s.send(nil)
}
