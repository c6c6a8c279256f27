package daemon

import (
	"context"
	"errors"
	"time"

	"github.com/iserctl/iserctl/internal/attach"
	"github.com/iserctl/iserctl/internal/attach/control"
	"github.com/iserctl/iserctl/internal/attach/record"
	"github.com/iserctl/iserctl/internal/attach/rundir"
	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/base/poll"
	"github.com/iserctl/iserctl/internal/connect/option"
)

// claim takes the attachment's lock, or else returns the attachment that holds it.
// It waits for one that is starting or stopping, to see how that ends.
func claim(ctx context.Context, files rundir.Files) (l rundir.Lock, holder *attach.Entry, err error) {
	var e attach.Entry
	began := time.Now()
	poll.Until(ctx, attach.ClaimTimeout+option.MaxTimer, func() bool {
		if l, err = files.TryLock(); !errors.Is(err, rundir.ErrLocked) {
			return true
		}
		e, _ = attach.Inspect(ctx, files, attach.ListTimeout)
		return e.State.Serves() || e.State == record.Stopped || time.Since(began) > e.StartTimeout()
	})
	switch {
	case !errors.Is(err, rundir.ErrLocked):
		return l, nil, err
	case ctx.Err() != nil:
		return l, nil, control.ErrInterrupted
	case e.State == record.Running || e.State == record.Recovering:
		return l, &e, nil
	case e.State == record.Failed:
		err = exit.Errorf(exit.Transport, "%s is attached but has lost its connection, and keeps trying to log in (its log is %s)", e.Name(), e.Log)
	case e.State == record.Stopped || e.State == record.Unresponsive:
		err = e.Unreachable(e.State)
	default:
		err = exit.Errorf(exit.Busy, "another login or logout of this LUN is still under way; try again")
	}
	return l, nil, err
}

// repeatLogin answers a login to a LUN that is attached already.
func repeatLogin(have *attach.Entry, want *option.Login, ready func(record.Status) error) error {
	if names := want.Differences(have.Attached()); names != nil {
		return exit.Errorf(exit.LoggedIn, "%s is already attached as %s, which differs in %s; log out first to change that",
			have.URL, have.Device, names)
	}
	have.Paths, have.Goroutines = nil, 0 // a repeated login prints what the first one did
	return ready(have.Status)
}
