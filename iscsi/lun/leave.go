package lun

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/scsi"
)

// leaveEnded stops the I/O, and leaves the links that have ended or should. It returns those
// that can go on at once, through which it has fenced the others, and the last one that it left.
func (d *Disk) leaveEnded(ctx context.Context, links []*link) (kept []*link, last *link) {
	d.setLinks(nil, Recovering)
	for _, q := range d.queues {
		q.stop()
	}
	for first := links[0]; ; {
		var leaving []*link
		if leaving, links = d.divide(links); len(leaving) > 0 {
			d.leave(ctx, leaving, links)
			last = leaving[0]
			continue
		}
		if !slices.Contains(links, first) { // a caller's write on it may be in doubt
			d.awaitDirects(ctx, links)
		}
		d.noteWritesInDoubt()
		if len(links) == 0 || len(d.recovery.unfenced) == 0 {
			return links, last
		}
		// A reset would end the commands of the other links too.
		d.awaitDirects(ctx, links)
		if d.awaitIdle(ctx); slices.ContainsFunc(links, (*link).ended) {
			continue
		}
		fencing, cancel := context.WithTimeout(ctx, d.cfg.LoginTimeout)
		if err := d.fenceWritesInDoubt(fencing, links[0], false); err != nil {
			links[0].end(err)
		}
		cancel()
	}
}

// awaitDirects waits for the calls of direct. All I/O waits too, so if they take long it ends the links that were to be kept.
func (d *Disk) awaitDirects(ctx context.Context, kept []*link) {
	ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, func() {
		for _, l := range kept {
			l.reset(errInTheWay)
		}
	})()
	d.directs.Wait()
}

var errInTheWay = errors.New("a command on it held up the recovery from the loss of another path")

// divide tells the links that must be left from the rest.
func (d *Disk) divide(links []*link) (leaving, kept []*link) {
	for _, l := range links {
		if l.ended() {
			leaving = append(leaving, l)
		} else {
			kept = append(kept, l)
		}
	}
	// Only a new link can take a reservation over from the first.
	if len(leaving) > 0 && (d.recoveryStopped.Load() || d.exclusive.Load() && leaving[0] == links[0]) {
		for _, l := range kept {
			l.end(leaving[0].cause())
		}
		return append(leaving, kept...), nil
	}
	return leaving, kept
}

// leave ends links while the queues are stopped. When it returns, every command of theirs is back in its queue.
func (d *Disk) leave(ctx context.Context, links, kept []*link) {
	var orderly []*link
	for _, l := range links {
		d.events.report(Event{Kind: EventConnectionLost, Portal: l.path.Portal, Err: l.cause()})
		if l.wasLost = l.lost(); l.wasLost {
			l.reset(l.cause())
		} else {
			orderly = append(orderly, l)
		}
	}
	if len(orderly) > 0 {
		ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
		defer cancel()
		if d.awaitIdle(ctx); len(orderly) == len(links) {
			d.flushBeforeLeaving(ctx, slices.Concat(links, kept))
		}
		logOut(ctx, orderly...)
	}
	for _, l := range links {
		d.recovery.left = append(d.recovery.left, l)
		d.leftPath(l, len(kept) > 0)
	}
	d.pollPaths()
}

// noteWritesInDoubt closes the account of the links that were left, once nothing uses them any more.
func (d *Disk) noteWritesInDoubt() {
	for _, l := range d.recovery.left {
		if l.writeInDoubt.Load() {
			d.recovery.unfenced[l.nexus] = l
		}
	}
	d.recovery.left = nil
}

// awaitIdle waits until the stopped queues have all their commands back.
func (d *Disk) awaitIdle(ctx context.Context) {
	for slices.ContainsFunc(d.queues, (*queue).sending) && ctx.Err() == nil {
		time.Sleep(time.Millisecond)
	}
}

// flushBeforeLeaving empties the target's cache while the queues are stopped. The
// next session often hears of a power-on, which then costs nothing.
func (d *Disk) flushBeforeLeaving(ctx context.Context, links []*link) {
	// From a path that cannot serve, a failed flush would look like lost writes.
	if !d.cache.dirty() || slices.ContainsFunc(links, func(l *link) bool { return errors.As(l.cause(), new(cannotServeError)) }) {
		return
	}
	covers := d.cache.written.Load()
	for _, l := range links {
		// It must not wait for a path whose state is changing.
		u := unit{session: l.sessions[0], address: l.found.address, notice: d.persistLoss, mayRepeat: func() bool { return d.mayServe(l.path) }}
		if !l.ended() { // it goes on, and a unit attention is told only once
			u.notice, u.mayRepeat = d.unit(l).notice, func() bool { return d.mayServe(l.path) && d.health.trusted() }
		}
		if !d.health.trusted() { // a flush of another volume would vouch for nothing
			if d.reprobe(ctx, l, u) != nil {
				return
			}
		}
		if err := u.do(ctx, &iscsi.Task{CDB: scsi.SynchronizeCache(), Slow: true}); err != nil {
			d.noticeFailedSync(err, d.cache.flushed.Load()) // a client's flush would not hear it again
			return
		}
	}
	d.cache.synced(covers)
}

// logOut ends the sessions of links in order, or by a reset once ctx has ended.
func logOut(ctx context.Context, links ...*link) {
	var all sync.WaitGroup
	for _, l := range links {
		for _, s := range l.sessions {
			// A failure leaves commands in doubt, and they say so themselves.
			all.Go(func() { _ = s.Logout(ctx) })
		}
	}
	all.Wait()
}

// logOutQuietly ends a session that nothing depends on.
func logOutQuietly(ctx context.Context, s *iscsi.Session) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), quietLogoutTimeout)
	defer cancel()
	_ = s.Logout(ctx)
}
