package lun

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/scsi"
)

// activateAfter is how long an array gets to make a port active by itself, and the
// path that failed to come back. A transition affects the LUN's other hosts too.
const activateAfter = 2 * time.Second

// approach says how dial goes about a path.
type approach struct {
	// beside says that other links are in use.
	beside bool
	// activateAt, if set, is from when a port in standby is asked to become active.
	activateAt time.Time
}

// isPassive reports whether err says that the LUN is there, but takes no commands through this port.
func isPassive(err error) bool {
	sense, _ := errors.AsType[scsi.Sense](err)
	return sense.Key == scsi.KeyNotReady && sense.Code.ASC() == scsi.CodeALUAStandby.ASC()
}

// probeThrough probes the LUN on the first session of l. If the port is passive it
// may ask for a transition. An only path keeps its session and waits, which spares the port a stream of logins.
func (d *Disk) probeThrough(ctx context.Context, l *link, u unit) error {
	probe := func() error {
		return d.keyring.unlocking(ctx, l, u, func() error { return d.probeLink(ctx, l, u) })
	}
	waits := len(d.paths) == 1 && d.Info().Depth > 0
	var askErr error
	err := probe()
	for at := l.activateAt; isPassive(err); {
		if !at.IsZero() && time.Until(at) <= 0 {
			at, askErr = time.Time{}, d.keyring.unlocking(ctx, l, u, func() error { return d.activate(ctx, l.path, u) })
		} else if !waits || !sleep(ctx, longestRetry) {
			break
		}
		if next := probe(); next == nil || ctx.Err() == nil { // the deadline is not the reason
			err = next
		}
	}
	if err != nil && askErr != nil {
		return fmt.Errorf("%w; %w", err, askErr)
	}
	if isPassive(err) && l.found.inquiry.ExplicitALUA {
		return inStandbyError{err}
	}
	return err
}

// inStandbyError is the refusal of a port that can be asked to become active.
type inStandbyError struct{ error }

func (e inStandbyError) Unwrap() error { return e.error }

// activate asks for the port group of u to become active and optimized, if the LUN has explicit ALUA.
func (d *Disk) activate(ctx context.Context, p *path, u unit) error {
	if d.cfg.NoTransition {
		return nil
	}
	var f findings
	if err := f.identify(ctx, u, p.route.LUN); err != nil || !f.canTransition() {
		return err
	}
	if err := d.mayBeVolume(p, &f); err != nil { // another volume is not ours to move
		return err
	}
	u.address = f.address
	cdb, list := scsi.SetTargetPortGroup(f.id.PortGroup, scsi.AccessOptimized)
	if err := u.do(ctx, &iscsi.Task{CDB: cdb, Transfer: iscsi.Transfer{Write: true, Data: list}, Slow: true}); err != nil {
		return fmt.Errorf("ask for its port group to become active: %w", err)
	}
	d.events.report(Event{Kind: EventPathActivated, Portal: p.Portal})
	d.pollPaths()
	return nil
}

func (f *findings) canTransition() bool { return f.inquiry.ExplicitALUA && f.id.HasPortGroup }
