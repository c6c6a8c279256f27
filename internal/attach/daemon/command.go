package daemon

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"time"

	"github.com/iserctl/iserctl/internal/attach/reservation"
	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/iscsi/lun"
)

// commandTimeout bounds a request that has to ask the target. The asker waits a
// little longer, to hear why it failed.
const commandTimeout = 60 * time.Second

var errDetaching = exit.Errorf(exit.NoSession, "the LUN is being detached")

// Reservations returns the LUN's keys and its reservation.
func (e Entry) Reservations(ctx context.Context) (reservation.State, error) {
	r, err := e.command(ctx, request{Op: opReservations})
	return r.Reservations, err
}

// Reserve makes a change on the attachment's own session.
func (e Entry) Reserve(ctx context.Context, c reservation.Change) error {
	_, err := e.command(ctx, request{Op: opReserve, Change: c})
	return err
}

// command sends a request that the attachment's process passes on to the target.
func (e Entry) command(ctx context.Context, req request) (reply, error) {
	if now, _ := e.slot.inspect(ctx, askTimeout); !now.answered() {
		return reply{}, e.unreachable(now.State)
	}
	r, err := e.slot.call(ctx, commandTimeout+askTimeout, req)
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return r, exit.Errorf(exit.Timeout, "%s: %w; the command may still take effect", e.Name(), errNoAnswer)
	case err != nil:
		return r, exit.Errorf(exit.NoDaemon, "process %d of %s did not answer (%w), so the command may or may not have taken effect", e.PID, e.Name(), err)
	}
	return r, r.Failure.err()
}

// handle answers a request on the control socket.
func (a *attachment) handle(req request) reply {
	switch req.Op {
	case opStatus:
		r := a.status()
		if req.Timing {
			_, disk := a.snapshot()
			r.Timing = timingOf(disk)
		}
		return r
	case opRescan, opReservations, opReserve, opRestart:
		r, err := a.command(req)
		r.Failure = failureOf(err)
		return r
	case opLogout:
		return reply{Failure: failureOf(a.ending.logout(req.Force))}
	}
	return reply{Failure: failureOf(fmt.Errorf("the attachment's process is of an older version, which cannot %q; try \"iserctl restart\"", req.Op))}
}

func (a *attachment) status() reply {
	now, disk := a.snapshot()
	if disk == nil {
		return reply{Record: now}
	}
	if state := disk.State(); now.State == Running && state == lun.Recovering {
		now.State = Recovering
	} else if now.State == Running && state == lun.Failed {
		now.State = Failed
	}
	now.Paths, now.Goroutines = describePaths(disk.Paths()), runtime.NumGoroutine()
	return reply{Record: now, Stats: Stats(disk.Stats())}
}

// command is the other end of Entry.command.
func (a *attachment) command(req request) (r reply, err error) {
	now, disk := a.snapshot()
	switch {
	case now.State == Starting:
		return r, exit.Errorf(exit.Busy, "the login of %s is still under way", now.Name())
	case now.State != Running:
		return r, errDetaching
	case disk.State() == lun.Failed:
		return r, exit.Errorf(exit.Transport, "%s has lost its connection (its log is %s)", now.Name(), now.Log)
	}
	ctx, cancel := context.WithTimeoutCause(a.ending.asked, commandTimeout, exit.With(exit.Timeout, errNoAnswer))
	defer cancel()
	switch req.Op {
	case opRescan:
		r.Growth, err = a.rescan(ctx, disk)
	case opReservations:
		r.Reservations, err = reservation.Show(ctx, disk)
	case opRestart:
		err = a.restart(req.Program, disk)
	case opReserve:
		if now.Queues > 1 {
			return r, exit.Errorf(exit.BadArgument, "a key belongs to one session, and %s has %d; log in without --queues", now.Name(), now.Queues)
		}
		if err = reservation.Apply(ctx, disk, req.Change); err == nil {
			a.log.WithField("change", req.Change).Info("reservations changed")
		}
	}
	return r, err
}
