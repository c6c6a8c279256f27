package iscsi

import (
	"context"
	"fmt"
	"time"

	"github.com/iserctl/iserctl/iscsi/pdu"
	"github.com/iserctl/iserctl/iscsi/scsi"
)

const (
	abortTimeout, resetTimeout = 15 * time.Second, 30 * time.Second
	// longestManagement is how far progress extends either of those.
	longestManagement = time.Minute
	// maxAborted is how many commands may be aborted on one connection. Each costs
	// the Linux iSER target a receive buffer for good, and a new login mends that.
	maxAborted = controlPDUs / 2
	// escalationTag plus its function is the ITT of an escalation's request. No call has it.
	escalationTag = pdu.NoTag &^ 0xff
)

// escalation deals with an overdue command: ABORT TASK, then LOGICAL UNIT RESET,
// then the end of the session. While it lasts no command is sent, so a reset
// covers exactly those that are in flight. The session's mutex guards it.
type escalation struct {
	function   uint8 // of the request that is under way; 0 if there is none
	began, due tick  // of that request
	victim     slot
	lun        scsi.LUN
	timeout    time.Duration // that the victim missed
	aborted    int           // commands so far
}

func (e *escalation) failure(why string) error {
	return fmt.Errorf("the target did not answer a command within %v, and %s", e.timeout, why)
}

// extend gives a target that still works its way through older commands time to get to the request.
func (e *escalation) extend(now tick) {
	e.due = max(e.due, min(now+tick(abortTimeout), e.began+tick(longestManagement)))
}

// checkCommands starts an escalation, or takes its next step. The caller holds s.mu, and kicks.
func (s *Session) checkCommands() error {
	e := &s.escalation
	if e.function != 0 {
		switch {
		case s.now <= e.due:
		case e.function == pdu.FunctionAbortTask:
			s.manage(pdu.FunctionLUNReset, resetTimeout)
		default:
			return e.failure("did not answer task management either")
		}
		return nil
	}
	for _, sl := range s.slots {
		if limit := sl.missed(s.now); limit > 0 {
			e.victim, e.lun, e.timeout = sl, sl.task.LUN, limit
			if e.aborted >= maxAborted {
				return e.failure("too many were aborted already")
			}
			s.manage(pdu.FunctionAbortTask, abortTimeout)
			break
		}
	}
	return nil
}

// management starts a Task Management Request (RFC 7143, 11.5).
func management(h *pdu.Header, function uint8, lun scsi.LUN) {
	h.Reset(pdu.OpTaskManagement, pdu.FlagFinal|function)
	h.SetLUN(uint64(lun))
	h.Set(pdu.ReferencedITT, pdu.NoTag)
}

func (s *Session) manage(function uint8, timeout time.Duration) {
	e, h := &s.escalation, &s.header
	e.function, e.began, e.due = function, s.now, s.now+tick(timeout)
	management(h, function, e.lun)
	if function == pdu.FunctionAbortTask {
		h.Set(pdu.ReferencedITT, e.victim.itt)
		h.Set(pdu.RefCmdSN, e.victim.cmdSN)
	}
	h.SetImmediate()
	h.Set(pdu.ITT, escalationTag|uint32(function))
	s.number(h)
	s.mover.Send(h, nil)
}

// managed takes the response to an escalation's request, and ends the commands that
// the target has given up, with the status TASK ABORTED.
func (s *Session) managed(response *pdu.Header) error {
	gone, err := s.takeOutcome(response)
	for _, itt := range gone {
		h := *response // for its sequence numbers
		h[0], h[1] = byte(pdu.OpResponse), pdu.FlagFinal
		h.SetOutcome(0, uint8(scsi.StatusTaskAborted))
		h.Set(pdu.ITT, itt)
		s.mover.Cancel(&h)
	}
	return err
}

func (s *Session) takeOutcome(response *pdu.Header) (gone []uint32, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	e, outcome := &s.escalation, response.Response()
	s.observe(response)
	if e.function == 0 || response.Get(pdu.ITT) != escalationTag|uint32(e.function) {
		return nil, nil // the abort's, after we gave up on it
	}
	reset := e.function == pdu.FunctionLUNReset
	switch {
	case outcome == pdu.FunctionComplete, outcome == pdu.FunctionNoTask && !reset:
	case reset:
		return nil, e.failure(fmt.Sprintf("refused to reset the LUN (response %d)", outcome))
	default:
		s.manage(pdu.FunctionLUNReset, resetTimeout)
		return nil, nil
	}
	for i := range s.slots {
		if sl := &s.slots[i]; sl.task != nil && (sl.itt == e.victim.itt || reset && sl.task.LUN == e.lun) {
			gone = append(gone, sl.itt)
			sl.start(s.now) // time for its key to die
		}
	}
	if e.aborted += len(gone); e.aborted > maxAborted {
		return nil, e.failure("the reset aborted too many to go on")
	}
	if reset {
		e.aborted = maxAborted // no second escalation, which a late answer to the abort could be taken for
	}
	e.function = 0
	s.dispatch()
	return gone, nil
}

// ResetLUN ends every command that the target holds for lun, from any session.
// This session must have none in flight there. If ctx ends first, it is closed.
func (s *Session) ResetLUN(ctx context.Context, lun scsi.LUN) error {
	var h pdu.Header
	management(&h, pdu.FunctionLUNReset, lun)
	r, err := s.await(ctx, s.request(&h, s.newTag(), nil))
	if err != nil {
		s.abort(err)
	} else if r.Response() != pdu.FunctionComplete {
		err = fmt.Errorf("the target answered %d", r.Response())
	}
	if err != nil {
		return fmt.Errorf("reset LUN %v: %w", lun, err)
	}
	return nil
}
