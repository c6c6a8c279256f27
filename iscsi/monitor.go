package iscsi

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/iserctl/iserctl/iscsi/pdu"
)

// tick is a session's coarse clock. The monitor advances it, so that the I/O
// path reads no clock. It stands still while the process is stopped, which is
// then not held against the target.
type tick time.Duration

const never tick = math.MaxInt64

// ticksPerTimer is how finely the shortest timer is measured.
const ticksPerTimer = 5

const (
	// logoutTimeout bounds the wait for a Logout Response.
	logoutTimeout = 15 * time.Second
	// hangUpGrace is how long the target then has to close the connection first. If we do, soft iWARP
	// can fail the very Send that we received, and LIO then frees the command while it is still on a list.
	hangUpGrace = 500 * time.Millisecond
)

// monitor is the session's one goroutine. It owns the timers and the logout.
func (s *Session) monitor() {
	defer close(s.done)
	period := max(min(s.cfg.PingInterval, s.cfg.PingTimeout, abortTimeout)/ticksPerTimer, time.Millisecond)
	ticker := time.NewTicker(period + untilBeat(time.Now(), period))
	defer ticker.Stop()

	var (
		w       watch
		why     error
		drained = s.drained
		onBeat  bool
	)
	for {
		select {
		case <-s.gone:
			return
		case <-ticker.C:
			if !onBeat {
				onBeat = true
				ticker.Reset(period)
			}
			if err := w.check(s, tick(period)); err != nil {
				s.abort(err)
			}
		case why = <-s.leave:
			s.drain()
		case <-drained:
			drained = nil
			s.logOut(why)
		}
	}
}

// untilBeat delays a first tick so that all sessions tick together, and wake an idle process only once.
func untilBeat(now time.Time, period time.Duration) time.Duration {
	return (period - now.Sub(now.Truncate(period))) % period
}

// watch is the monitor's memory from one tick to the next.
type watch struct {
	pong    <-chan reply // of the ping in flight
	stalled tick         // how long tasks have waited with none in flight
}

// check advances the clock, pings a silent target, and returns an error if the
// target is overdue.
func (w *watch) check(s *Session, period tick) error {
	s.mu.Lock()
	s.now += period
	s.extendTimers()
	silence := time.Duration(s.now - s.heard)
	if w.stalled += period; s.waiting.Len() == 0 || len(s.free) < len(s.slots) || s.escalation.function != 0 {
		w.stalled = 0
	}
	overdue := s.checkCommands()
	s.mu.Unlock()
	s.Kick()

	select {
	case <-w.pong:
		w.pong = nil
	default:
	}
	switch {
	case !s.cfg.NoPing && silence >= s.cfg.PingInterval+s.cfg.PingTimeout:
		return fmt.Errorf("the target was silent for %v and did not answer a ping", s.cfg.PingInterval+s.cfg.PingTimeout)
	case overdue != nil:
		return overdue
	case w.stalled > tick(commandTimeout):
		return fmt.Errorf("the target did not open its window within %v", commandTimeout)
	case !s.cfg.NoPing && silence >= s.cfg.PingInterval && w.pong == nil:
		// A real ITT, no TTT and no data is the one form that every target answers.
		var h pdu.Header
		h.Reset(pdu.OpNOPOut, pdu.FlagFinal)
		h.Set(pdu.TTT, pdu.NoTag)
		w.pong = s.request(&h, s.newTag(), nil)
	}
	return nil
}

// drain stops new commands. A logout would end those in flight without a word
// (RFC 7143, 11.14.5), so it waits for them.
func (s *Session) drain() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.state == running {
		s.state = draining
		s.checkDrained()
	}
}

// checkDrained is called with s.mu held, when draining starts or a slot is freed.
func (s *Session) checkDrained() {
	if s.state == draining && len(s.free) == len(s.slots) {
		close(s.drained)
	}
}

// logOut closes the session in order. why becomes its cause.
func (s *Session) logOut(why error) {
	ctx, cancel := context.WithTimeout(context.Background(), logoutTimeout)
	defer cancel()
	var h pdu.Header
	h.Reset(pdu.OpLogout, pdu.FlagFinal) // reason 0 closes the session
	r, err := s.await(ctx, s.request(&h, s.newTag(), nil))
	if err == nil && r.Response() != 0 {
		err = fmt.Errorf("the target answered %d", r.Response())
	}
	if err != nil {
		s.abort(fmt.Errorf("log out: %w", err))
		return
	}
	// The target may have hung up right behind its answer. That is no failure.
	s.mu.Lock()
	s.cause = why
	s.mu.Unlock()
	select {
	case <-s.gone:
	case <-time.After(hangUpGrace):
	}
	s.mover.Close(nil)
}
