// Package connect goes from a URL to an open LUN: it parses the URL, chooses the
// names and the provider, and joins the layers. It knows no flag, exit code or
// environment variable; package option adds those for the command line.
package connect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/lun"
)

// OpenTimeout bounds connecting, logging in and probing the LUN together, unless
// Options.LoginTimeout is set.
const OpenTimeout = 10 * time.Second

var errTimedOut = errors.New("timed out")

// Hooks are the fields of lun.Config that tie an attachment to its record and its log.
type Hooks struct {
	Resume  *lun.Info
	Events  func(lun.Event)
	Changed func(lun.Info)
	// Transition lets the Disk ask a port to leave standby. That moves the LUN for all hosts, so a tool that only visits must not.
	Transition bool
	// NoPITrial is for a caller that makes and judges the first read itself.
	NoPITrial bool
}

// Open logs in and opens the LUN. ctx bounds only the opening.
func Open(ctx context.Context, o Options, hooks Hooks) (*lun.Disk, error) {
	isid, _ := ParseISID(o.ISID) // Resolve has checked it, and without one it is zero
	paths := o.Paths()
	names, routes := pathNames(paths), make([]iscsi.Dialer, len(paths))
	for i, p := range paths {
		routes[i] = o.route(p, names[i])
	}
	ctx, cancel := o.limitLogin(ctx)
	defer cancel()
	disk, err := lun.Open(ctx, lun.Config{
		Paths:    routes,
		Spread:   o.PathPolicy == PathSpread,
		Session:  o.session(isid),
		LUN:      o.URL.LUN,
		PI:       piModes[o.PI],
		ReadOnly: o.ReadOnly,

		Queues: o.Queues, RecoveryTimeout: o.RecoveryTimeout, LoginTimeout: o.LoginTimeout,
		Resume: hooks.Resume, Events: hooks.Events, Changed: hooks.Changed, NoTransition: !hooks.Transition,
		NoPITrial: hooks.NoPITrial,
	})
	if err != nil {
		return nil, o.loginFailed(ctx, err)
	}
	info := disk.Info()
	if want := paths[max(slices.Index(names, info.Portal), 0)].Serial; want != "" && info.Serial != want {
		_ = disk.Close(ctx) // nothing was written
		return nil, errorf(Refused, "the LUN's serial number is %q, but force_usn asks for %q", info.Serial, want)
	}
	return disk, nil
}

// limitLogin returns the context for one login and the questions that follow it.
func (o *Options) limitLogin(ctx context.Context) (context.Context, context.CancelFunc) {
	limit := cmp.Or(o.LoginTimeout, OpenTimeout)
	return context.WithTimeoutCause(ctx, limit, fmt.Errorf("%w after %v", errTimedOut, limit))
}

// loginFailed explains an error that came under a context from limitLogin.
func (o *Options) loginFailed(ctx context.Context, err error) error {
	late := timedOut(ctx)
	if late && !errors.Is(err, errTimedOut) {
		<-ctx.Done() // its deadline has passed
		err = fmt.Errorf("%w: %w", context.Cause(ctx), err)
	}
	return explain(err, *o, late)
}

// timedOut goes by the clock, because a socket can see the deadline before ctx does.
func timedOut(ctx context.Context) bool {
	deadline, ok := ctx.Deadline()
	return ok && !time.Now().Before(deadline) && !errors.Is(ctx.Err(), context.Canceled)
}
