package lun

import (
	"context"
	"errors"
	"fmt"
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
	l, err := d.awaitLink(ctx, nil, d.health.trusted)
	if err != nil {
		return err
	}
	d.directs.Done()
	ended, err := d.endSessions(ctx, l, old)
	if err != nil {
		return err
	}
	// A target that ignores the case of names may have ended l too.
	return d.direct(ctx, true, func(l *link) error { return d.endCommands(ctx, l, ended.missed) })
}

// ending is what came of ending old sessions.
type ending struct {
	more   bool  // it took a login beyond those of the link
	missed error // why some may be left, which a reset has to make up for
}

// endSessions replaces the old sessions.
func (d *Disk) endSessions(ctx context.Context, l *link, old Earlier) (e ending, err error) {
	// The link's own logins have done their part, and to repeat one would end it.
	for try := 0; try == 0 || isLost(err) && try < maxLosses; try++ {
		err = d.replace(ctx, l.path.dialer, old.Sessions, d.sessions(), &e)
	}
	// A name that is no longer admitted may get no more than a hang-up. Anything else is worth a new try.
	if _, refused := errors.AsType[*iscsi.LoginError](err); err != nil && !refused && old.InitiatorName == d.cfg.Session.InitiatorName {
		return e, fmt.Errorf("end the sessions that an earlier login left: %w", err)
	}
	errs := make([]error, len(old.Paths))
	var all sync.WaitGroup
	turn := make(chan struct{}, 1) // two logins with one ISID would end each other
	for i, p := range old.Paths {
		if p.String() == l.path.Portal {
			continue
		}
		all.Go(func() {
			var group string
			if group, errs[i] = d.groupOf(ctx, p); errs[i] != nil {
				return
			}
			var spared Sessions
			if group == l.group { // it need not be the same server, so the others still get their logins
				spared = d.sessions()
			}
			turn <- struct{}{}
			errs[i] = d.replace(ctx, p, old.Sessions, spared, &e)
			<-turn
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
		return d.awaitOlderCommands(ctx, l)
	}
	d.events.report(Event{Kind: EventFencedByReset, Portal: l.path.Portal, Err: missed})
	if err := l.sessions[0].ResetLUN(ctx, l.found.address); err != nil {
		return fmt.Errorf("reset the LUN, since a login could not end the sessions that an earlier one left (%s): %w", missed.Error(), err)
	}
	return nil
}

// awaitOlderCommands waits for the writes that a session had handed to the target's disk
// before it ended. tgt answers a new login, and its commands, while those still run.
func (d *Disk) awaitOlderCommands(ctx context.Context, l *link) error {
	u := unit{session: l.sessions[0], address: l.found.address, notice: d.notice}
	err := u.do(ctx, &iscsi.Task{CDB: scsi.TestUnitReady(), Ordered: true, Slow: true})
	if err == nil || isFinalRefusal(err) { // a target that refuses it for good has no such wait to offer
		return nil
	}
	return fmt.Errorf("wait for the writes of an earlier session: %w", err)
}

// replace ends the old sessions in p's portal group, but for those that are spared.
func (d *Disk) replace(ctx context.Context, p iscsi.Dialer, old, spared Sessions, e *ending) error {
	var leaving sync.WaitGroup
	defer leaving.Wait()
	for queue := range old.Queues {
		cfg := d.smallSession()
		if cfg.InitiatorName, cfg.ISID = old.InitiatorName, old.isid(queue); spared.has(cfg.InitiatorName, cfg.ISID) {
			continue
		}
		e.more = true
		s, err := iscsi.Login(ctx, p, cfg)
		if err != nil {
			return err
		}
		// FreeBSD ends the old session only after the login, and before it answers a command.
		_, err = unit{session: s}.read(ctx, scsi.Inquiry(scsi.InquiryLen), scsi.InquiryLen)
		if leaving.Go(func() { logOutQuietly(ctx, s) }); isLost(err) {
			return err
		}
	}
	return nil
}

// groupOf learns p's portal group by a login that replaces no session.
func (d *Disk) groupOf(ctx context.Context, p iscsi.Dialer) (string, error) {
	limit := reachTimeout
	if deadline, ok := ctx.Deadline(); ok { // a reset may have to follow
		limit = min(limit, time.Until(deadline)/2)
	}
	reaching, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	cfg := d.smallSession()
	cfg.ISID = iscsi.RandomISID()
	s, err := iscsi.Login(reaching, p, cfg)
	if err != nil {
		return "", err
	}
	defer logOutQuietly(ctx, s)
	return portalGroup(s), nil
}

// fenceWritesInDoubt makes sure that no write of an earlier link can still land. The logins
// have ended the sessions in their own portal group. For any other, the old connection
// was reset, and a LOGICAL UNIT RESET ends what the target holds from it.
func (d *Disk) fenceWritesInDoubt(ctx context.Context, l *link) (err error) {
	switch here := d.recovery.unfenced[l.group]; {
	case len(d.recovery.unfenced) == 0:
	case len(d.recovery.unfenced) == 1 && here:
		err = d.awaitOlderCommands(ctx, l)
		l.ordered = err == nil
	default:
		if err = l.sessions[0].ResetLUN(ctx, l.found.address); err != nil {
			err = fmt.Errorf("fence the writes that were under way on another path: %w", err)
		}
	}
	if err == nil {
		clear(d.recovery.unfenced)
	}
	return err
}
