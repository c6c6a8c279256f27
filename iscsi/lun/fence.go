package lun

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/scsi"
)

// reachTimeout is how long a portal that may be down holds up a fence.
const reachTimeout = 2 * time.Second

// Earlier describes the sessions of an earlier Disk, and the way to them.
type Earlier struct {
	Sessions
	// Paths must be all of the earlier Disk's, in its order, if Sessions.Paths is set.
	Paths []iscsi.Dialer
	// NoReset makes Fence fail where it would reset the LUN. It is for sessions
	// that may belong to another volume.
	NoReset bool
}

// Fence ends the sessions that an earlier Disk may have left, so that none of its
// writes can still land. Call it before the first request. Config.Resume does so by itself.
//
// It logs in with each of their ISIDs, on each of their paths. If a portal is down or
// refuses that, it resets the LUN instead and reports EventFencedByReset.
func (d *Disk) Fence(ctx context.Context, old Earlier) error {
	if old.Queues < 1 || old.Queues > MaxQueues {
		return fmt.Errorf("a LUN can have had 1 to %d queues, not %d", MaxQueues, old.Queues)
	}
	if old.Sessions.Paths < 0 || old.Sessions.Paths > MaxPaths {
		return fmt.Errorf("a LUN can have had up to %d paths, not %d", MaxPaths, old.Sessions.Paths)
	}
	if err := d.logins.take(ctx); err != nil {
		return err
	}
	defer d.logins.release()
	links, _, err := d.awaitLinks(ctx, 0, d.health.trusted)
	if err != nil {
		return err
	}
	d.directs.Done()
	ended, err := d.endSessions(ctx, links, old)
	if err != nil {
		return err
	}
	// A target that ignores the case of names may have ended our own sessions too.
	return d.direct(ctx, true, func(links []*link) error { return d.endCommands(ctx, links[0], ended.missed) })
}

// ending is what came of ending old sessions.
type ending struct {
	more   bool  // it took a login beyond those of the link
	missed error // why some may be left, which a reset has to make up for
}

// endSessions replaces the old sessions.
func (d *Disk) endSessions(ctx context.Context, links []*link, old Earlier) (e ending, err error) {
	// The links' own logins have done their part, and to repeat one would end it. Names
	// should be compared without case, but tgt, LIO and FreeBSD tell those apart.
	replace := func(r *Route, group string, isids [][6]byte) error {
		for _, l := range links {
			if own := d.sessions().isids(l.path.index); l.group == group && old.InitiatorName == d.cfg.Session.InitiatorName {
				isids = slices.DeleteFunc(isids, func(isid [6]byte) bool { return slices.Contains(own, isid) })
			}
		}
		e.more = e.more || len(isids) > 0
		return d.replace(ctx, r, old.InitiatorName, isids, answered)
	}
	l := links[0]
	for try := 0; try == 0 || isLost(err) && try < maxLosses; try++ {
		err = replace(&l.path.route, l.group, old.allISIDs())
	}
	// A name that is no longer admitted may get no more than a hang-up. Anything else is worth a new try.
	if _, refused := errors.AsType[*iscsi.LoginError](err); err != nil && !refused && old.InitiatorName == d.cfg.Session.InitiatorName {
		return e, fmt.Errorf("end the sessions that an earlier login left: %w", err)
	}
	errs := make([]error, len(old.Paths))
	var all sync.WaitGroup
	one := make(turn, 1) // two logins with one ISID would end each other
	for i, p := range old.Paths {
		r := d.cfg.route(p)
		if r.Name == l.path.Portal && r.TargetName == l.path.route.TargetName {
			continue
		}
		isids := old.isids(i)
		if len(old.Paths) != old.Sessions.Paths {
			isids = old.allISIDs()
		}
		all.Go(func() {
			var group string
			if group, errs[i] = d.groupOf(ctx, &r); errs[i] == nil {
				// The same group need not be the same server, so the other ISIDs still get their logins.
				one <- struct{}{}
				defer one.release()
				errs[i] = replace(&r, group, isids)
			}
		})
	}
	all.Wait()
	if e.missed = errors.Join(append(errs, err)...); e.missed != nil && old.NoReset {
		return e, fmt.Errorf("end the sessions that an earlier login left: %w", e.missed)
	}
	return e, nil
}

// endCommands follows endSessions.
func (d *Disk) endCommands(ctx context.Context, l *link, missed error) error {
	if missed == nil {
		return awaitOlderCommands(ctx, d.unit(l))
	}
	d.events.report(Event{Kind: EventFencedByReset, Portal: l.path.Portal, Err: missed})
	if err := l.sessions[0].ResetLUN(ctx, l.found.address); err != nil {
		return fmt.Errorf("reset the LUN, since a login could not end the sessions that an earlier one left (%s): %w", missed.Error(), err)
	}
	return nil
}

// awaitOlderCommands waits for the writes that a session had handed to the target's disk
// before it ended. tgt answers a new login, and its commands, while those still run.
func awaitOlderCommands(ctx context.Context, u unit) error {
	err := u.do(ctx, &iscsi.Task{CDB: scsi.TestUnitReady(), Ordered: true, Slow: true})
	if err == nil || isFinalRefusal(err) { // a target that refuses it for good has no such wait to offer
		return nil
	}
	return fmt.Errorf("wait for the writes of an earlier session: %w", err)
}

// replace logs in on r with each of isids, which ends the sessions that had them in its portal
// group. then runs on each new session.
func (d *Disk) replace(ctx context.Context, r *Route, name string, isids [][6]byte, then func(context.Context, *iscsi.Session) error) error {
	var leaving sync.WaitGroup
	defer leaving.Wait()
	for _, isid := range isids {
		cfg := d.cfg.smallSession(r, isid)
		cfg.InitiatorName = name
		s, err := iscsi.Login(ctx, r.Dialer, cfg)
		if err != nil {
			return err
		}
		err = then(ctx, s)
		if leaving.Go(func() { logOutQuietly(ctx, s) }); err != nil {
			return err
		}
	}
	return nil
}

// answered waits for any answer to a command. FreeBSD ends the old session only after
// the login, and before it answers one.
func answered(ctx context.Context, s *iscsi.Session) error {
	if _, err := (unit{session: s}).read(ctx, scsi.Inquiry(scsi.InquiryLen), scsi.InquiryLen); isLost(err) {
		return err
	}
	return nil
}

// groupOf learns r's portal group by a login that replaces no session.
func (d *Disk) groupOf(ctx context.Context, r *Route) (string, error) {
	limit := reachTimeout
	if deadline, ok := ctx.Deadline(); ok { // a reset may have to follow
		limit = min(limit, time.Until(deadline)/2)
	}
	reaching, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	s, err := iscsi.Login(reaching, r.Dialer, d.cfg.smallSession(r, iscsi.RandomISID()))
	if err != nil {
		return "", err
	}
	defer logOutQuietly(ctx, s)
	return d.cfg.portalGroup(r, s), nil
}

// fenceWritesInDoubt makes sure, through l, that no write of an earlier link can still land. If l is
// new, its logins have ended the sessions of its own nexus. For any other that no login reaches, the
// old connection was reset, and a LOGICAL UNIT RESET ends what the target holds from it.
func (d *Disk) fenceWritesInDoubt(ctx context.Context, l *link, isNew bool) (err error) {
	var replaced, missed bool
	for n, old := range d.recovery.unfenced {
		if isNew && n == l.nexus {
			replaced = true
		} else if !missed {
			missed = old == nil || !d.cfg.Spread || d.reinstate(ctx, old, l) != nil
		}
	}
	if missed {
		if !isNew || l.changed.Load() { // a reset, unlike a command, would not be held back by the news of another volume
			err = d.reprobe(ctx, l, d.unit(l))
		}
		if err == nil {
			err = l.sessions[0].ResetLUN(ctx, l.found.address)
		}
		if err != nil {
			err = fmt.Errorf("fence the writes that were under way on another path: %w", err)
		}
	} else if replaced {
		err = awaitOlderCommands(ctx, d.unit(l))
		l.ordered = err == nil
	}
	if err == nil {
		clear(d.recovery.unfenced)
	}
	return err
}

// reinstate ends the sessions of old by logins with their ISIDs, and waits for their writes.
// It goes through l's path if that is in their portal group, and else gives theirs a second chance.
func (d *Disk) reinstate(ctx context.Context, old, l *link) error {
	via := l
	if l.group != old.group {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, secondChance)
		defer cancel()
		via = old
	}
	r, isids := &via.path.route, d.sessions().isids(old.path.index)
	var a firstAnswer
	await := func(ctx context.Context, s *iscsi.Session) error {
		// It takes the notice of a power-on, which the next link with this ISID would not get again.
		a = firstAnswer{onPowerOn: func() { d.suspectLoss(l) }}
		if d.cfg.portalGroup(r, s) != old.group {
			return errors.New("the login ended up in another portal group")
		}
		return awaitOlderCommands(ctx, unit{session: s, address: via.found.address, notice: d.persistLoss, first: &a})
	}
	defer d.endSuspicion()
	next := 0
	return d.replace(ctx, r, d.cfg.Session.InitiatorName, isids, func(ctx context.Context, s *iscsi.Session) error {
		isid := isids[next : next+1]
		next++
		err := await(ctx, s)
		if d.judgePowerOn(a, d.vendor(l), err == nil) {
			s.Close(errLoginRepeated)
			a = firstAnswer{}
			err = d.replace(ctx, r, d.cfg.Session.InitiatorName, isid, await)
			d.judgeRepeatedLogin(a, d.vendor(l))
		}
		return err
	})
}
