package attach

import (
	"context"
	"errors"
	"os"
	"time"

	"github.com/iserctl/iserctl/internal/attach/control"
	"github.com/iserctl/iserctl/internal/attach/mend"
	"github.com/iserctl/iserctl/internal/attach/record"
	"github.com/iserctl/iserctl/internal/attach/reservation"
	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/base/poll"
)

// Reservations returns the LUN's keys and its reservation.
func (e Entry) Reservations(ctx context.Context) (reservation.State, error) {
	r, err := e.command(ctx, control.Request{Op: control.OpReservations})
	return r.Reservations, err
}

// Reserve makes a change on the attachment's own session.
func (e Entry) Reserve(ctx context.Context, c reservation.Change) error {
	_, err := e.command(ctx, control.Request{Op: control.OpReserve, Change: c})
	return err
}

// Mend has the attachment's process apply p, while it keeps its own writes away from those blocks.
func (e Entry) Mend(ctx context.Context, p mend.Patch) (mend.Result, error) {
	r, err := e.command(ctx, control.Request{Op: control.OpMend, Patch: p})
	switch {
	case r.Mend != nil:
		return *r.Mend, err
	case err == nil || r.Failure.Err() != nil:
		err = exit.Errorf(exit.Busy, "its process is of an older version, which cannot repair; run \"iserctl restart %s\" first", e.Name())
	}
	return mend.Result{}, err
}

// command sends a request that the attachment's process passes on to the target.
func (e Entry) command(ctx context.Context, req control.Request) (control.Reply, error) {
	if now, _ := Inspect(ctx, e.files, control.AskTimeout); !now.answered() {
		return control.Reply{}, e.Unreachable(now.State)
	}
	r, err := control.Call(ctx, e.files, control.CommandTimeout+control.AskTimeout, req)
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return r, exit.Errorf(exit.Timeout, "%s: %w; the command may still take effect", e.Name(), control.ErrNoAnswer)
	case err != nil:
		return r, exit.Errorf(exit.NoDaemon, "process %d of %s did not answer (%w), so the command may or may not have taken effect", e.PID, e.Name(), err)
	}
	return r, r.Failure.Err()
}

// Rescan has the attachment ask its LUN for its size, and returns once the export has it.
func (e Entry) Rescan(ctx context.Context) (control.Growth, error) {
	r, err := e.command(ctx, control.Request{Op: control.OpRescan})
	return r.Growth, err
}

// Restart has the attachment's process run this program in place of its own, and
// returns once the disk works again. A kernel device or an NBD socket may stay in use.
func (e Entry) Restart(ctx context.Context) (record.Status, error) {
	self, err := os.Executable()
	if err != nil {
		return record.Status{}, err
	}
	if err := e.CheckTakeover(); err != nil {
		return record.Status{}, err
	}
	if _, err := e.command(ctx, control.Request{Op: control.OpRestart, Program: self, KeepsClients: true}); err != nil {
		return record.Status{}, err
	}
	now, alive := e, time.Now()
	poll.Until(ctx, e.StartTimeout(), func() bool {
		now, _ = Inspect(ctx, e.files, ListTimeout)
		if !hasExited(e.PID) {
			alive = time.Now()
		}
		// During an exec the process can look dead for a moment, as its threads trade places.
		return now.State.Serves() || time.Since(alive) > exitTimeout
	})
	if now.State == record.Starting && !hasExited(e.PID) {
		return record.Status{}, exit.Errorf(exit.NoDaemon, "%s has not logged in again yet, and keeps trying while its I/O waits (its log is %s)", e.Name(), e.Log)
	}
	if !now.State.Serves() {
		return record.Status{}, exit.Errorf(exit.NoDaemon, "%s did not come back from the restart (its log is %s); log in again to take it over", e.Name(), e.Log)
	}
	return now.Status, nil
}
