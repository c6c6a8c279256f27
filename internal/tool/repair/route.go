package repair

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/internal/attach/mend"
	"github.com/iserctl/iserctl/internal/attach/rundir"
	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/lun"
)

// A patch is tried again, since attachments come, restart and go while a repair runs.
const (
	tries      = 4
	retryPause = 500 * time.Millisecond
)

// Route is the Writer that finds the safe way to the LUN anew for each patch: through
// its attachment if it has one, and otherwise on a session of the repair's own.
//
// That session is named in a session file before Route looks for attachments, and a login
// has its record before it reads those files. So one of the two always sees the other. If it
// is the login, it fences the session before its first I/O, and the session never comes back.
// That works as well if the repair is stopped, or has died with a write on its way.
type Route struct {
	dir     rundir.Dir
	opts    connect.Options
	info    lun.Info
	volume  Volume
	session *session // or nil
}

// NewRoute fails if, as things stand, nothing could be written to the LUN that opts has led to.
func NewRoute(ctx context.Context, dir rundir.Dir, opts connect.Options, info lun.Info) (*Route, error) {
	r := &Route{dir: dir, opts: opts, info: info, volume: VolumeOf(opts.URL, info).through(opts.Paths())}
	defer r.Close() // a scrub may run for hours before it needs the session
	_, err := r.try(ctx, mend.Patch{Identity: info.Identity, Serial: info.Serial})
	return r, err
}

// Apply implements Writer.
func (r *Route) Apply(ctx context.Context, p mend.Patch) (mend.Result, error) {
	for try := 1; ; try++ {
		result, err := r.try(ctx, p)
		if !mayPass(err) || try == tries {
			return result, err
		}
		select {
		case <-time.After(retryPause):
		case <-ctx.Done():
			return result, err
		}
	}
}

func mayPass(err error) bool {
	code := exit.CodeOf(err)
	return code == exit.Transport || code == exit.NoSession || code == exit.NoDaemon || code == exit.Busy
}

func (r *Route) try(ctx context.Context, p mend.Patch) (mend.Result, error) {
	if r.session != nil && !r.session.isAnnounced() {
		r.Close()
	}
	for {
		switch e, err := r.attachment(ctx); {
		case err != nil:
			return mend.Result{}, err
		case e != nil:
			r.Close()
			result, err := e.Mend(ctx, p)
			if err != nil {
				err = fmt.Errorf("repair through %s: %w", e.Name(), err)
			}
			return result, err
		case r.session == nil: // and then look again
			if r.session, err = openSession(ctx, r.dir, r.opts); err != nil {
				return mend.Result{}, err
			}
			continue
		}
		result, err := mend.Apply(ctx, r.session.disk, p)
		switch {
		case errors.Is(err, block.ErrTransport) || errors.As(err, new(*iscsi.LostError)):
			r.Close()
			err = exit.With(exit.Transport, err)
		case errors.Is(err, block.ErrReservation):
			err = exit.Errorf(exit.Busy, "%w; run the repair where the holder of the reservation has the LUN attached", err)
		}
		return result, err
	}
}

// Close ends the repair's own session, if there is one.
func (r *Route) Close() {
	if r.session != nil {
		r.session.close()
		r.session = nil
	}
}
