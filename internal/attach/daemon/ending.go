package daemon

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/iserctl/iserctl/internal/attach/control"
	"github.com/iserctl/iserctl/internal/base/exit"
)

var errLogout = errors.New("logout")

// ending gathers the reasons for which an attachment ends, from any goroutine.
type ending struct {
	signal context.Context
	// asked ends when the attachment should, and its cause is the first reason.
	asked context.Context
	ask   context.CancelCauseFunc
	// patience ends when the attachment should no longer wait for the target.
	patience context.Context
	giveUp   context.CancelCauseFunc

	awaited atomic.Bool // a logout waits for the outcome
	done    chan struct{}
	outcome error // valid after done
}

func newEnding(signal context.Context) *ending {
	e := &ending{signal: signal, done: make(chan struct{})}
	e.asked, e.ask = context.WithCancelCause(signal)
	e.patience, e.giveUp = context.WithCancelCause(context.Background())
	return e
}

func (e *ending) bySignal() bool {
	return e.signal.Err() != nil && errors.Is(context.Cause(e.asked), context.Cause(e.signal))
}

// restart returns the program that is to take over, if that is the reason for the end.
func (e *ending) restart() (program string, ok bool) {
	r, ok := errors.AsType[restartError](context.Cause(e.asked))
	return r.program, ok
}

// accident returns the reason for the end, unless someone asked for it.
func (e *ending) accident() error {
	_, restarting := e.restart()
	if cause := context.Cause(e.asked); !errors.Is(cause, errLogout) && !e.bySignal() && !restarting {
		return cause
	}
	return nil
}

// hurry leaves the target only a moment more to answer.
func (e *ending) hurry() {
	time.AfterFunc(control.ForceTimeout, func() { e.giveUp(control.ErrNoAnswer) })
}

// logout asks for the end, and returns its outcome.
func (e *ending) logout(force bool) error {
	e.awaited.Store(true)
	e.ask(errLogout)
	if force {
		e.hurry()
	}
	<-e.done
	if _, restarting := e.restart(); restarting {
		return exit.Errorf(exit.Busy, "the attachment is restarting; try again")
	}
	if errors.Is(e.outcome, control.ErrInterrupted) { // it was still starting
		return nil
	}
	return e.outcome
}

func (e *ending) finish(outcome error) {
	e.outcome = outcome
	close(e.done)
}

func (e *ending) release() {
	e.ask(nil)
	e.giveUp(nil)
}
