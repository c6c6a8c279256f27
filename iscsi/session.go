// Package iscsi is the initiator's session layer (RFC 7143): login, the CmdSN
// window, tasks, pings and logout, over any Datamover.
//
// A Session has one connection and error recovery level 0, so it ends with that
// connection and fails its tasks with a LostError. Package lun logs in again and
// decides what may be sent again.
package iscsi

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"

	"github.com/iserctl/iserctl/internal/base/fifo"
	"github.com/iserctl/iserctl/iscsi/pdu"
)

// state only ever moves down this list.
type state uint8

const (
	loggingIn state = iota
	running
	draining // commands in flight may finish, but no more are sent
	closed
)

// slot is an entry of the task table. Its index is the low half of the ITT.
type slot struct {
	task  *Task  // nil if the slot is free
	itt   uint32 // the high half counts uses, so that a repeated response finds no task
	cmdSN uint32
	sent  tick
	// The command is overdue at due if nothing moves, and at starved if only younger ones do.
	due, starved tick
}

// Session is a logged-in session. Its methods may be called from any goroutine.
type Session struct {
	cfg   Config
	mover Datamover
	keys  Keys

	leave   chan error    // asks the monitor to log out, and says why
	drained chan struct{} // closed when draining has no command left
	gone    chan struct{} // closed when the connection is, and all tasks are done
	done    chan struct{} // closed when the monitor has ended too

	// mu guards the rest. It is held while PDUs are queued, which keeps them in
	// CmdSN order, and never across a callback.
	mu         sync.Mutex
	state      state
	cause      error // the first reason for the end
	cmdSN      uint32
	maxCmdSN   uint32
	expStatSN  uint32
	slots      []slot
	free       []uint16
	waiting    fifo.Queue[*Task] // for a slot or for the window
	calls      map[uint32]*call
	lastCall   uint32
	escalation escalation
	progress   progress
	now        tick
	heard      tick // when the target last sent anything
	header     pdu.Header
	ahs        [pdu.MaxAHSLen]byte
}

var errLoggedOut = errors.New("the session was logged out")

// Limits returns what the transport granted.
func (s *Session) Limits() Limits { return s.mover.Limits() }

// Transport describes how data is moved, for display.
func (s *Session) Transport() string { return s.mover.String() }

// KeyWarning says how the target can reach more memory than that of a command, if
// the Datamover has a method of this name. Otherwise it is empty.
func (s *Session) KeyWarning() string {
	if m, ok := s.mover.(interface{ KeyWarning() string }); ok {
		return m.KeyWarning()
	}
	return ""
}

// Keys returns the result of the login.
func (s *Session) Keys() Keys { return maps.Clone(s.keys) }

// Submit queues t, which the Session owns until it calls t.Done. It calls no
// callback. After an error t.Done is not called, and the caller still owns t.
func (s *Session) Submit(t *Task) error {
	if err := t.validate(); err != nil {
		return err
	}
	if n, limit := t.WireLen(), s.Limits().MaxTransfer; n > limit {
		return fmt.Errorf("a transfer of %d bytes is above the session's limit of %d; split it", n, limit)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.state == closed {
		return &LostError{s.cause}
	}
	t.Sent, t.Registered, t.Direct, t.Invalidation = false, false, 0, NotInvalidated
	s.waiting.Push(t)
	s.dispatch()
	return nil
}

// Kick sends what was submitted. It may call callbacks.
func (s *Session) Kick() { s.mover.Kick() }

// Do runs t, waits for it and returns t.Err. It sets t.Done. If ctx ends first
// the session is closed, because nothing less takes the buffers back.
func (s *Session) Do(ctx context.Context, t *Task) error {
	done := make(chan struct{})
	t.Done = func(*Task) { close(done) }
	if err := s.Submit(t); err != nil {
		return err
	}
	s.Kick()
	select {
	case <-done:
	case <-ctx.Done():
		s.abort(fmt.Errorf("the target did not answer a command: %w", context.Cause(ctx)))
		<-done
	}
	return t.Err
}

// dispatch sends waiting tasks while there is a slot and the window is open.
func (s *Session) dispatch() {
	for s.waiting.Len() > 0 && s.state == running && s.escalation.function == 0 && len(s.free) > 0 && !pdu.Before(s.maxCmdSN, s.cmdSN) {
		t := s.waiting.Pop()
		sl := &s.slots[s.free[len(s.free)-1]]
		s.free = s.free[:len(s.free)-1]
		// The top bit stays clear: it marks the tags of calls.
		sl.task, sl.itt = t, (sl.itt+1<<16)&^callTag
		sl.start(s.now)
		sl.cmdSN, t.Sent = s.cmdSN, true

		ahs := t.encode(&s.header, &s.ahs)
		s.header.Set(pdu.ITT, sl.itt)
		s.number(&s.header)
		s.mover.Command(&s.header, ahs, &t.Transfer)
	}
}

// number gives a request its sequence numbers (RFC 7143, 4.2.2.1).
func (s *Session) number(h *pdu.Header) {
	h.Set(pdu.CmdSN, s.cmdSN)
	h.Set(pdu.ExpStatSN, s.expStatSN)
	if !h.Immediate() {
		s.cmdSN++
	}
}

// Logout lets the commands in flight finish, and logs out. Tasks that were not
// sent yet fail. If ctx ends first it resets the connection. The session is
// over when it returns; nil means that the target confirmed the logout.
func (s *Session) Logout(ctx context.Context) error {
	s.askToLeave(errLoggedOut)
	select {
	case <-s.done:
	case <-ctx.Done():
		s.Close(fmt.Errorf("the target did not finish the logout: %w", context.Cause(ctx)))
	}
	if err := s.Err(); !errors.Is(err, errLoggedOut) {
		return err
	}
	return nil
}

func (s *Session) askToLeave(why error) {
	select {
	case s.leave <- why:
	default:
	}
}

// Close resets the connection and waits until the session is over. cause must
// not be nil. It must not be called from a callback.
func (s *Session) Close(cause error) {
	s.abort(cause)
	<-s.done
}

func (s *Session) abort(cause error) {
	s.setCause(cause)
	s.mover.Close(cause)
}

func (s *Session) setCause(cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.cause == nil {
		s.cause = cause
	}
}

// Done is closed when the session is over and every task is done.
func (s *Session) Done() <-chan struct{} { return s.done }

// Err returns why the session ended, or nil while it lasts.
func (s *Session) Err() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.cause
}
