package lun

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"
)

// secondChance is how long the path that just failed gets while another is ready.
const secondChance = time.Second

// search tries the paths until one is admitted or ctx ends. A path that failed is
// first: only a login there fences all that it holds. With standbyFirst, a port in
// standby goes before the paths that have lately refused a command.
func (d *Disk) search(ctx context.Context, first *path, standbyFirst bool) *link {
	var (
		pause  backoff
		told   time.Time
		warned bool
		err    error
		tried  pathSet
		// A reservation is no fault of a path, and a host that is kept out must not move the LUN.
		keptOut pathSet
	)
	how := approach{activateAt: time.Now().Add(activateAfter)}
	for ctx.Err() == nil {
		var (
			p       *path
			attempt context.Context
			cancel  context.CancelFunc
			now     approach
		)
		if standbyFirst {
			p, attempt, cancel = d.chooseStandby(ctx, d.blamedPaths())
			standbyFirst = p != nil
		}
		if p != nil {
			now.activateAt = time.Now()
		} else if p, attempt, cancel = d.choose(ctx, first, tried); len(d.paths) == 1 {
			now = how
		} else if p == nil && time.Until(how.activateAt) <= 0 {
			p, attempt, cancel = d.chooseStandby(ctx, tried&^keptOut)
			now = how
		}
		if p == nil {
			tried, keptOut = 0, 0
			pause.wait(ctx, err, d.pathNews)
			continue
		}
		tried |= p.bit()
		var l *link
		l, err = d.tryPath(attempt, p, now)
		cancel()
		if err == nil {
			return l
		}
		if ctx.Err() != nil { // a try that was cut short says nothing about the path
			break
		}
		if isConflict(err) {
			keptOut |= p.bit()
		}
		if p == first { // its watcher may not have noticed yet
			d.holdDown(p, err, attemptTimeout+d.cfg.Session.PingInterval+d.cfg.Session.PingTimeout)
		} else {
			d.holdDown(p, err, holdDownTime)
		}
		// Errors that differ only in a port number must not fill the log.
		grave := needsOperator(err) || errors.Is(err, ErrNoLUN)
		if time.Since(told) > time.Minute || grave && !warned {
			told, warned = time.Now(), grave
			d.events.report(Event{Kind: EventReconnectFailed, Portal: p.Portal, Err: err})
		}
	}
	return nil
}

// tryPath returns a link on p that may carry the Disk's I/O.
func (d *Disk) tryPath(ctx context.Context, p *path, how approach) (*link, error) {
	l, err := d.dial(ctx, p, how)
	if err != nil {
		return nil, err
	}
	if err := d.admit(ctx, l); err != nil {
		logOut(ctx, l)
		return nil, err
	}
	return l, nil
}

// choose returns the path to try next and the context for that try, or nil.
func (d *Disk) choose(ctx context.Context, first *path, tried pathSet) (*path, context.Context, context.CancelFunc) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if only := d.paths[0]; len(d.paths) == 1 && tried == 0 { // it has no watcher
		ctx, cancel := context.WithTimeout(ctx, d.cfg.LoginTimeout)
		return only, ctx, cancel
	}
	p := d.bestPath(tried)
	if p == nil {
		return nil, nil, nil
	}
	// With a write in doubt it is worth a try even if its watcher is down too.
	if first != nil && tried&first.bit() == 0 && (first.State == PathReady || len(d.recovery.unfenced) > 0) {
		if p = first; d.bestPath(first.bit()) != nil {
			ctx, cancel := context.WithTimeout(ctx, secondChance)
			return p, ctx, cancel
		}
	}
	ctx, cancel := d.attemptOn(ctx, p)
	return p, ctx, cancel
}

// chooseStandby is choose for when no path is ready but those that have failed: it returns one that
// can be asked to become so, and was not asked just now.
func (d *Disk) chooseStandby(ctx context.Context, failed pathSet) (*path, context.Context, context.CancelFunc) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.bestPath(failed) != nil {
		return nil, nil, nil
	}
	pause := refusedRetry
	if d.bestPath(0) != nil { // the fault may be the LUN's own, and follow it to and fro
		pause = holdDownTime
	}
	for _, p := range d.paths {
		if p.State == PathStandby && p.canActivate && time.Since(p.activated) > pause {
			p.activated = time.Now()
			ctx, cancel := d.attemptOn(ctx, p)
			return p, ctx, cancel
		}
	}
	return nil, nil, nil
}

// blamedPaths returns those that have lately refused a command.
func (d *Disk) blamedPaths() (blamed pathSet) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, p := range d.paths {
		if p.blame(time.Now()) > 0 {
			blamed |= p.bit()
		}
	}
	return blamed
}

// attemptOn returns the context for a try on a path that has a watcher. The caller holds d.mu.
func (d *Disk) attemptOn(ctx context.Context, p *path) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithTimeout(ctx, d.cfg.LoginTimeout)
	stop := context.AfterFunc(p.alive, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}

// bestPath returns the best ready path that is not in skip, or nil. Those that have lately
// refused a command come last, in turn. The caller holds d.mu.
func (d *Disk) bestPath(skip pathSet) *path {
	ready := slices.DeleteFunc(slices.Clone(d.paths), func(p *path) bool { return p.State != PathReady || skip&p.bit() != 0 })
	if len(ready) == 0 {
		return nil
	}
	now := time.Now()
	return slices.MinFunc(ready, func(a, b *path) int { return cmp.Or(cmp.Compare(a.blame(now), b.blame(now)), a.compare(b)) })
}
