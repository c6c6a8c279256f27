package lun

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/scsi"
)

const (
	// attemptTimeout bounds the orderly end of a link, and is the default of Config.LoginTimeout.
	attemptTimeout = 15 * time.Second
	// quietLogoutTimeout bounds a logout that nothing depends on.
	quietLogoutTimeout = time.Second
)

var errBetterPath = errors.New("a better path is ready")

// recovery is what one link leaves for the next. It belongs to Open, then to the
// supervisor or the search that it waits for, and at last to Close.
type recovery struct {
	unfenced  map[string]bool // the portal groups that may still run a write
	reporting powerOnReporting
	flaps     flaps
}

// supervise owns the Disk's link: it waits for its end, and finds the next.
// When ctx ends it leaves the link, if there is one, to Close.
func (d *Disk) supervise(ctx context.Context, l *link) {
	var futile backoff // for links that end before they have served anything
	for l != nil {
		born, before := time.Now(), d.Stats().served()
		orderly, cause := d.awaitEnd(ctx, l)
		if ctx.Err() != nil {
			return
		}
		timeout := d.cfg.RecoveryTimeout
		if orderly { // it was our choice, so I/O does not fail before the next link had its chance
			timeout = max(timeout, attemptTimeout, d.cfg.LoginTimeout)
		}
		deadline := time.After(timeout)
		d.leave(ctx, l, orderly, cause)
		if d.recoveryStopped.Load() {
			d.giveUp(cause)
			return
		}
		if !orderly {
			d.sessionLost(l.path, born)
		}
		if d.Stats().served() == before && time.Since(born) < time.Second {
			futile.wait(ctx, cause, nil)
		} else {
			futile = backoff{}
		}
		l = d.recover(ctx, l.path, cause, deadline)
	}
}

// awaitEnd waits until l has ended, or until it should be left in order.
func (d *Disk) awaitEnd(ctx context.Context, l *link) (orderly bool, cause error) {
	alive, stop := l.anyEnd(ctx)
	defer stop()
	for {
		var steady <-chan time.Time
		if wait, ok := d.betterPath(l.path); ok && wait <= 0 {
			return true, errBetterPath
		} else if ok {
			steady = time.After(wait)
		}
		select {
		case <-alive.Done():
			return false, context.Cause(alive)
		case <-l.askedToLeave:
			return true, iscsi.ErrAskedToLeave
		case cause = <-d.health.leaveDue:
			return true, cause
		case <-d.pathNews:
		case <-steady:
		}
	}
}

// betterPath reports whether the best path is another than active, and how long
// it is until that one is steady.
func (d *Disk) betterPath(active *path) (wait time.Duration, ok bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	best := d.bestPath(nil)
	if best == nil || best == active || !best.better(active) {
		return 0, false
	}
	return time.Until(best.trusted), true
}

// bestPath returns the best ready path that is not in skip, or nil. The caller holds d.mu.
func (d *Disk) bestPath(skip map[*path]bool) (best *path) {
	for _, p := range d.paths {
		if p.State == PathReady && !skip[p] && (best == nil || p.better(best)) {
			best = p
		}
	}
	return best
}

// leave ends l. When it returns, every command is back in its queue.
func (d *Disk) leave(ctx context.Context, l *link, orderly bool, cause error) {
	d.setLink(nil, Recovering)
	for _, q := range d.queues {
		q.stop()
	}
	d.events.report(Event{Kind: EventConnectionLost, Portal: l.path.Portal, Err: cause})
	if orderly {
		ctx, cancel := context.WithTimeout(ctx, attemptTimeout)
		defer cancel()
		d.flushBeforeLeaving(ctx, l)
		l.logOut(ctx)
	} else {
		l.reset(cause)
	}
	d.directs.Wait()
	if d.health.linkEnded() {
		d.recovery.unfenced[l.group] = true
	}
	for _, p := range d.paths {
		p.poll.send()
	}
}

// flushBeforeLeaving empties the target's cache while the queues are stopped. The
// next session often hears of a power-on, which then costs nothing. If this fails,
// that is all that happens.
func (d *Disk) flushBeforeLeaving(ctx context.Context, l *link) {
	for slices.ContainsFunc(d.queues, (*queue).sending) && ctx.Err() == nil {
		time.Sleep(time.Millisecond)
	}
	if !d.cache.dirty() {
		return
	}
	u, covers := unit{session: l.sessions[0], address: l.found.address, notice: d.persistLoss}, d.cache.written.Load()
	if !d.health.trusted() { // a flush of another volume would vouch for nothing
		if f := new(findings); f.probe(ctx, u, d.cfg.LUN) != nil || d.recognize(f) != nil {
			return
		}
	}
	if u.do(ctx, &iscsi.Task{CDB: scsi.SynchronizeCache(), Slow: true}) == nil {
		d.cache.synced(covers)
	}
}

// recover returns the next link, or nil if ctx ends first. From the deadline
// until then, I/O fails.
func (d *Disk) recover(ctx context.Context, last *path, cause error, deadline <-chan time.Time) *link {
	found := make(chan *link)
	go func() { found <- d.search(ctx, last, errors.Is(cause, errBetterPath)) }()
	var l *link
	select {
	case l = <-found:
	case <-deadline:
		d.giveUp(cause)
		l = <-found
	}
	if l != nil {
		d.reconnects.Add(1)
		d.use(l)
		d.events.report(Event{Kind: EventReconnected, Portal: l.path.Portal})
	}
	return l
}
