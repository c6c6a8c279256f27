// Package stack goes from a URL to an open LUN: it parses the URL, chooses the
// names and the provider, and joins the layers. Its errors carry exit codes.
package stack

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/iserctl/iserctl/internal/exit"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/lun"
)

// OpenTimeout bounds connecting, logging in and probing the LUN together.
const OpenTimeout = 10 * time.Second

var errTimedOut = fmt.Errorf("timed out after %v", OpenTimeout)

// Open logs in and opens the LUN. ctx bounds only the opening. isid comes from
// ISID for an attachment, and from ThrowawayISID for anything else.
func Open(ctx context.Context, o Options, isid [6]byte, events func(lun.Event)) (*lun.Disk, error) {
	return Resume(ctx, o, isid, nil, events)
}

// Resume is Open for an attachment that takes over from the one that was describes, if any.
func Resume(ctx context.Context, o Options, isid [6]byte, was *lun.Info, events func(lun.Event)) (*lun.Disk, error) {
	paths := []iscsi.Dialer{o.dialer(o.URL.Portal)}
	for _, portal := range o.Portals {
		paths = append(paths, o.dialer(portal))
	}
	ctx, cancel := context.WithTimeoutCause(ctx, OpenTimeout, errTimedOut)
	defer cancel()
	disk, err := lun.Open(ctx, lun.Config{
		Paths:    paths,
		Session:  o.session(isid),
		LUN:      o.URL.LUN,
		PI:       piModes[o.PI],
		ReadOnly: o.ReadOnly,
		Events:   events,

		Queues: o.Queues, RecoveryTimeout: o.RecoveryTimeout, Resume: was,
	})
	if err != nil {
		return nil, explain(err, o, timedOut(ctx))
	}
	if serial := disk.Info().Serial; o.URL.Serial != "" && serial != o.URL.Serial {
		_ = disk.Close(ctx) // nothing was written
		return nil, exit.Errorf(exit.FatalLogin, "the LUN's serial number is %q, but force_usn asks for %q", serial, o.URL.Serial)
	}
	return disk, nil
}

// timedOut goes by the clock, because a socket can see the deadline before ctx does.
func timedOut(ctx context.Context) bool {
	deadline, ok := ctx.Deadline()
	return ok && !time.Now().Before(deadline) && !errors.Is(ctx.Err(), context.Canceled)
}
