package daemon

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/base/poll"
	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/connect/option"
	"github.com/iserctl/iserctl/internal/frontend"
)

// claimTimeout outlasts another login to the same LUN, if that has the usual time.
const claimTimeout = connect.OpenTimeout + 3*time.Second

// startTimeout outlasts the login of this attachment.
func (e Entry) startTimeout() time.Duration {
	var limit time.Duration
	_ = json.Unmarshal(e.Settings["login_timeout_ns"], &limit) // without one it is the usual
	return claimTimeout + max(limit-connect.OpenTimeout, 0)
}

var errInterrupted = errors.New("interrupted; nothing was attached")

// claim takes the slot's lock, or else returns the attachment that holds it.
// It waits for one that is starting or stopping, to see how that ends.
func (s slot) claim(ctx context.Context) (l lock, holder *Entry, err error) {
	var e Entry
	began := time.Now()
	poll.Until(ctx, claimTimeout+option.MaxTimer, func() bool {
		if l, err = s.tryLock(); !errors.Is(err, errLocked) {
			return true
		}
		e, _ = s.inspect(ctx, listTimeout)
		return e.State.serves() || e.State == Stopped || time.Since(began) > e.startTimeout()
	})
	switch {
	case !errors.Is(err, errLocked):
		return l, nil, err
	case ctx.Err() != nil:
		return l, nil, errInterrupted
	case e.State == Running || e.State == Recovering:
		return l, &e, nil
	case e.State == Failed:
		err = exit.Errorf(exit.Transport, "%s is attached but has lost its connection, and keeps trying to log in (its log is %s)", e.Name(), e.Log)
	case e.State == Stopped || e.State == Unresponsive:
		err = e.unreachable(e.State)
	default:
		err = exit.Errorf(exit.Busy, "another login or logout of this LUN is still under way; try again")
	}
	return l, nil, err
}

// repeatLogin answers a login to a LUN that is attached already.
func repeatLogin(have *Entry, want *option.Login, ready func(Status) error) error {
	if names := want.Differences(have.attached()); names != nil {
		return exit.Errorf(exit.LoggedIn, "%s is already attached as %s, which differs in %s; log out first to change that",
			have.URL, have.Device, names)
	}
	have.Paths, have.Goroutines = nil, 0 // a repeated login prints what the first one did
	return ready(have.Status)
}

// removeOrphans takes away the device or the socket that the slot's last process
// left when it died. The caller holds the lock.
func (s slot) removeOrphans(ctx context.Context, force bool) error {
	r, err := s.load()
	switch {
	case errors.Is(err, fs.ErrNotExist): // the record comes before either
		return nil
	case errors.Is(err, errNewerRecord) && !force:
		return fmt.Errorf("%w; use that version, or \"iserctl logout --force\" with the URL", err)
	}
	if err := s.rescueSessions(r); err != nil && !force {
		return err
	}
	return s.removeExport(ctx, r, force)
}

// removeExport takes away the device or the socket that r names. Where r is lost,
// the kernel still knows which device it was.
func (s slot) removeExport(ctx context.Context, r record, force bool) (err error) {
	if r.Frontend == "" {
		if r.Frontend, _, err = frontend.Search(s.id()); errors.Is(err, frontend.ErrNone) {
			return nil
		} else if err != nil {
			return err
		}
	}
	return r.Frontend.Frontend().Remove(ctx, s.place(r), force)
}
