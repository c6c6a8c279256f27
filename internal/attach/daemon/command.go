package daemon

import (
	"context"
	"fmt"
	"runtime"
	"time"

	"github.com/iserctl/iserctl/internal/attach/control"
	"github.com/iserctl/iserctl/internal/attach/counter"
	"github.com/iserctl/iserctl/internal/attach/mend"
	"github.com/iserctl/iserctl/internal/attach/record"
	"github.com/iserctl/iserctl/internal/attach/reservation"
	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/base/histogram"
	"github.com/iserctl/iserctl/iscsi/lun"
)

var errDetaching = exit.Errorf(exit.NoSession, "the LUN is being detached")

// handle answers a request on the control socket.
func (a *attachment) handle(req control.Request) control.Reply {
	switch req.Op {
	case control.OpStatus:
		r := a.status()
		if req.Timing {
			_, disk := a.snapshot()
			r.Timing = timingOf(disk)
		}
		return r
	case control.OpRescan, control.OpReservations, control.OpReserve, control.OpRestart, control.OpMend:
		r, err := a.command(req)
		r.Failure = control.FailureOf(err)
		return r
	case control.OpLogout:
		return control.Reply{Failure: control.FailureOf(a.ending.logout(req.Force))}
	}
	return control.Reply{Failure: control.FailureOf(fmt.Errorf("the attachment's process is of an older version, which cannot %q; try \"iserctl restart\"", req.Op))}
}

func (a *attachment) status() control.Reply {
	now, disk := a.snapshot()
	if disk == nil {
		return control.Reply{Record: now}
	}
	if now.State == record.Running { // a guest's driver comes and goes
		now.NotePIStart(a.export)
	}
	if state := disk.State(); now.State == record.Running && state == lun.Recovering {
		now.State = record.Recovering
	} else if now.State == record.Running && state == lun.Failed {
		now.State = record.Failed
	}
	now.Paths, now.Goroutines = record.DescribePaths(disk.Paths(), a.opts.Paths()), runtime.NumGoroutine()
	return control.Reply{Record: now, Stats: counter.Stats(disk.Stats())}
}

// command is the other end of Entry.command.
func (a *attachment) command(req control.Request) (r control.Reply, err error) {
	if req.Op == control.OpMend {
		r.Mend = new(mend.Result)
	}
	now, disk := a.snapshot()
	switch {
	case now.State == record.Starting:
		return r, exit.Errorf(exit.Busy, "the login of %s is still under way", now.Name())
	case now.State != record.Running:
		return r, errDetaching
	case disk.State() == lun.Failed:
		return r, exit.Errorf(exit.Transport, "%s has lost its connection (its log is %s)", now.Name(), now.Log)
	}
	ctx, cancel := context.WithTimeoutCause(a.ending.asked, control.CommandTimeout, exit.With(exit.Timeout, control.ErrNoAnswer))
	defer cancel()
	switch req.Op {
	case control.OpRescan:
		r.Growth, err = a.rescan(ctx, disk)
	case control.OpMend:
		*r.Mend, err = a.mend(ctx, disk, req.Patch)
	case control.OpReservations:
		r.Reservations, err = reservation.Show(ctx, disk)
	case control.OpRestart:
		err = a.restart(restartError{req.Program, req.KeepsClients}, disk)
	case control.OpReserve:
		if err = reservation.Apply(ctx, disk, req.Change); err == nil {
			a.log.WithField("change", req.Change).Info("reservations changed")
		}
	}
	return r, err
}

var programStart = time.Now()

// timingOf describes disk, which is nil during the login.
func timingOf(disk *lun.Disk) control.Timing {
	var t lun.Timing
	if disk != nil {
		t = disk.Timing()
	}
	return control.Timing{
		Started: programStart, PendingSeconds: t.PendingSeconds,
		Read: histogram.Snapshot(t.Read), Write: histogram.Snapshot(t.Write), Flush: histogram.Snapshot(t.Flush),
	}
}
