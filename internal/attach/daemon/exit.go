package daemon

import (
	"context"
	"errors"
	"fmt"

	"github.com/iserctl/iserctl/internal/attach/control"
	"github.com/iserctl/iserctl/internal/attach/record"
	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/lun"
)

// exitKind is how this program's part in an attachment ends.
//
//	kind            kernel device   files
//	loginFailed     removed         removed
//	takeoverFailed  stays           stay
//	handedOver      stays           stay
//	loggedOut       removed         removed
//	endedUnasked    removed         removed, unless they are the only trace of a failure
type exitKind uint8

const (
	loginFailed    exitKind = iota
	takeoverFailed          // the disk waits for another try
	handedOver              // a restart, or a release to another process
	loggedOut
	endedUnasked // by a signal, or because the front end was lost
)

func (a *attachment) exitKind() exitKind {
	_, restarting := a.ending.restart()
	switch {
	case !a.served && a.predecessor != nil:
		return takeoverFailed
	case restarting:
		return handedOver
	case !a.served:
		return loginFailed
	case a.ending.awaited.Load():
		return loggedOut
	}
	return endedUnasked
}

// leavesDisk reports whether the device and the record are to outlive this program.
func (k exitKind) leavesDisk() bool { return k == takeoverFailed || k == handedOver }

// abandon takes down a start that failed with err.
func (a *attachment) abandon(err error) error {
	if a.ending.asked.Err() != nil {
		err = control.ErrInterrupted
	}
	a.ending.hurry()
	a.log.WithError(err).Error("not attached")
	_ = a.stop() // err is what matters
	return err
}

// detach takes a working disk down for good.
func (a *attachment) detach() error {
	err := errors.Join(a.ending.accident(), a.stop())
	<-a.resizer.done // stop has ended the requests that it may have waited for
	if err != nil {
		a.log.WithError(err).Error("detached with an error")
	}
	return err
}

// handOver takes a working disk down for the next program. If its flush fails,
// that program's next one has to fail in its place.
func (a *attachment) handOver() error {
	<-a.resizer.done // a resize that waits for a request would lock the next program out
	err := a.stop()
	if err != nil {
		a.log.WithError(err).Error("the flush before the restart failed")
	}
	return a.amend(func() { a.record.WritesLost = err != nil || a.disk.Info().WritesLost })
}

// stop takes down as much as start built, from the top: each layer drains into
// the one below while that still works.
func (a *attachment) stop() error {
	r, _ := a.snapshot()
	a.update(func() { a.record.State = record.Stopping })
	ctx, cancel := context.WithTimeoutCause(a.ending.patience, control.DrainTimeout, control.ErrNoAnswer)
	defer cancel()
	leave := a.exitKind().leavesDisk()
	var errs []error
	if a.export != nil {
		if r.State == record.Running && a.ending.bySignal() {
			errs = append(errs, a.export.Flush(ctx))
		}
		a.packClients(ctx)
		errs = append(errs, a.export.Stop(ctx, leave))
	}
	if a.disk != nil {
		if err := a.disk.Close(ctx); err != nil {
			errs = append(errs, exit.With(exit.Transport, err))
		}
		refusal := refusalOf(a.disk)
		for i, err := range errs {
			if refusal != nil && errors.Is(err, control.ErrNoAnswer) {
				errs[i] = exit.With(exit.CodeOf(err), refusal)
			}
		}
		// A device that waits for a takeover may hold the state folder.
		if a.sessionsPath != "" && a.disk.Info().Fenced && (!r.Frontend.IsDevice() || !leave) && !a.keeper.Displaced() {
			a.removeSessions(a.sessionsPath)
		}
	}
	if err := errors.Join(errs...); err != nil {
		return fmt.Errorf("%s is detached, but may have lost writes: %w", r.Name(), err)
	}
	return nil
}

// refusalOf returns why disk has no session, if the target has answered and said why.
func refusalOf(disk *lun.Disk) error {
	for _, p := range disk.Paths() {
		switch {
		case errors.Is(p.Err, lun.ErrNoLUN):
			return fmt.Errorf("the LUN is gone from the target: %w", p.Err)
		case errors.Is(p.Err, lun.ErrDifferentLUN), errors.As(p.Err, new(*iscsi.LoginError)):
			return p.Err
		}
	}
	return nil
}

// exit settles the attachment's files after run has returned err, gives the lock up and
// answers whoever asked for the end. It returns the error of the process.
func (a *attachment) exit(err error) error {
	switch kind := a.exitKind(); {
	case !a.served && a.replaced != nil && a.replaced.WritesLost: // the next login must hear of that
		err = errors.Join(err, a.keeper.Save(*a.replaced))
	case kind == takeoverFailed:
		err = fmt.Errorf("take over %s: %w; it stays as it was, until another login or \"iserctl logout %[1]s\"", a.predecessor.Device, err)
	case kind == loginFailed, kind == loggedOut: // a logout drops the links, since it still has the device open
		err = errors.Join(err, a.keeper.Clear())
	case kind == endedUnasked:
		if err == nil || a.console != nil {
			err = errors.Join(err, a.keeper.Clear())
		}
		a.record.DropLinks()
	}
	err = errors.Join(err, a.keeper.Release())
	a.ending.finish(err)
	// A service manager would undo a logout that ends in a failure.
	if _, restarting := a.ending.restart(); a.opts.SavedAs != "" && a.ending.awaited.Load() && !restarting {
		return nil
	}
	return err
}
