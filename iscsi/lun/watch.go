package lun

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/scsi"
)

// pollInterval is how often a watcher asks for its path's state.
const pollInterval = 5 * time.Second

// watch keeps the state of p current until ctx ends.
func (d *Disk) watch(ctx context.Context, p *path) {
	var pause backoff
	for {
		err := d.watchSession(ctx, p, &pause)
		if ctx.Err() != nil {
			return
		}
		d.setPath(p, sighting{state: failedState(err), access: p.Access, err: err})
		// A port that answers and says no is asked again soon only while I/O waits for it.
		if refuses(err) && d.State() != Recovering {
			pause.waitUpTo(ctx, refusedRetry, p.poll)
		} else {
			pause.wait(ctx, err, nil)
		}
	}
}

// refuses reports whether err is an answer of the target, and not a failure to reach it.
func refuses(err error) bool {
	return errors.As(err, new(*iscsi.LoginError)) || errors.As(err, new(scsi.Sense)) ||
		errors.Is(err, ErrNoLUN) || errors.Is(err, ErrDifferentLUN) || errors.Is(err, iscsi.ErrTargetProof)
}

func (d *Disk) watchSession(ctx context.Context, p *path, pause *backoff) error {
	isid := d.cfg.Session.ISID
	isid[4] ^= byte(p.index + 1) // each live session needs an ISID of its own
	opening, cancel := context.WithTimeout(ctx, d.cfg.LoginTimeout)
	defer cancel()
	s, err := iscsi.Login(opening, p.route.Dialer, d.cfg.smallSession(&p.route, isid))
	if err != nil {
		return err
	}
	l := newLink(p, approach{})
	l.sessions, l.group = []*iscsi.Session{s}, d.cfg.portalGroup(&p.route, s)
	d.groups.saw(p, len(d.paths), l.group)
	defer logOutQuietly(ctx, s)
	f := &l.found
	if err := f.identify(opening, unit{session: s}, p.route.LUN); err != nil {
		return err
	}
	if err := d.mayBeVolume(p, f); err != nil {
		return err
	}
	alive, stop := anyEnd(ctx, l)
	defer stop()
	d.mu.Lock()
	p.alive, p.recheck = alive, l.end
	d.mu.Unlock()

	var notice func(scsi.Sense) // what a new session hears first is no news
	for {
		u := impatient(unit{session: s, address: f.address, notice: notice})
		notice = func(sense scsi.Sense) { d.overhear(l, sense) }
		seen, err := f.look(alive, u, p.Access)
		if err == nil && seen.access != scsi.AccessTransitioning {
			err = d.measure(alive, p, u, f)
		}
		if err != nil {
			return err
		}
		*pause = backoff{}
		d.setPath(p, seen)
		next := pollInterval
		if seen.access == scsi.AccessTransitioning || seen.state != PathReady && d.State() != Running {
			next = longestRetry
		}
		select {
		case <-alive.Done():
			return context.Cause(alive)
		case <-p.poll:
		case <-time.After(next):
		}
	}
}

// overhear passes on a unit attention that a watcher has taken on l. LIO tells only one of an
// initiator's sessions in a portal group, so those that carry the I/O may never get it.
func (d *Disk) overhear(l *link, sense scsi.Sense) {
	d.mu.Lock()
	inUse := slices.ContainsFunc(d.links, func(used *link) bool { return used.group == l.group })
	d.mu.Unlock()
	if inUse && tellsOfChange(sense) {
		d.health.announce()
	}
}

// impatient makes u repeat a command only for unit attentions. Any other wait is the path's state.
func impatient(u unit) unit {
	attentions, last, notice := 0, false, u.notice
	u.notice = func(sense scsi.Sense) {
		if last = reactionTo(sense).repeat == atOnce; notice != nil {
			notice(sense)
		}
	}
	u.mayRepeat = func() (may bool) {
		attentions++
		may, last = last && attentions <= promptRetries, false
		return may
	}
	return u
}

// look finds the state of the port that u goes through. An array without ALUA shows a
// passive port only by refusing commands, and one with ALUA can lag behind its ports.
func (f *findings) look(ctx context.Context, u unit, was scsi.AccessState) (sighting, error) {
	refusal := u.do(ctx, &iscsi.Task{CDB: scsi.TestUnitReady()})
	sense, _ := errors.AsType[scsi.Sense](refusal)
	switch {
	case isLost(refusal):
		return sighting{}, refusal
	case sense.Code == scsi.CodeLUNNotSupported:
		return sighting{}, ErrNoLUN
	case sense.Code == scsi.CodeALUATransition:
		return sighting{state: PathStandby, access: scsi.AccessTransitioning}, nil
	}
	access, err := f.access(ctx, u)
	if isLost(err) {
		return sighting{}, err
	}
	if later, _ := errors.AsType[scsi.Sense](err); later.Code == scsi.CodeALUATransition {
		access = scsi.AccessTransitioning
	} else if err != nil && was == scsi.AccessNonOptimized { // no answer is no reason to move the I/O here
		access = was
	}
	seen := sighting{state: PathStandby, access: access, canActivate: f.canTransition() || sense.Code == scsi.CodeStartRequired}
	switch {
	case access == scsi.AccessTransitioning, access == scsi.AccessOffline:
		seen.canActivate = false
	case access != scsi.AccessOptimized && access != scsi.AccessNonOptimized && access != scsi.AccessLBADependent:
	case sense.Key == scsi.KeyNotReady, sense.Key == scsi.KeyHardwareError, sense.Key == scsi.KeyIllegalRequest && sense.Code != scsi.CodeInvalidOpcode:
		seen.err = refusal
	default:
		seen.state = PathReady
	}
	return seen, nil
}

// access returns the ALUA state of the port that u goes through. It is optimized if the target does not say.
func (f *findings) access(ctx context.Context, u unit) (scsi.AccessState, error) {
	if !f.inquiry.ALUA || !f.id.HasPortGroup {
		return scsi.AccessOptimized, nil
	}
	groups, err := ask(ctx, u, 1024, func(n int) scsi.CDB { return scsi.ReportTargetPortGroups(uint32(n)) }, scsi.ParsePortGroups)
	for _, g := range groups {
		if g.ID == f.id.PortGroup {
			return g.State, nil
		}
	}
	return scsi.AccessOptimized, err
}

// measure compares the size and the format on a path that has not matched yet.
func (d *Disk) measure(ctx context.Context, p *path, u unit, f *findings) error {
	if d.hasMatched(p) {
		return nil
	}
	if err := f.readCapacity(ctx, u); isLost(err) {
		return err
	} else if err != nil {
		return nil // a standby port need not tell, and admit will ask again, before any I/O
	}
	current := d.State() == Running
	if current && f.size() > d.size.Load() { // not every target announces growth
		_, err := d.Rescan(ctx)
		current = err == nil
	}
	return d.matchPath(p, f, current)
}
