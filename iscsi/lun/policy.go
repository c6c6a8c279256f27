package lun

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/iserctl/iserctl/iscsi/scsi"
)

// Which paths carry the I/O.

const (
	// steadyAfter is how long a better path must be up before I/O returns to it,
	// and holdDownTime how long it is left alone after that has failed.
	steadyAfter, holdDownTime = 5 * time.Second, time.Minute
)

var (
	errBetterPath = errors.New("a better path is ready")
	errExclusive  = errors.New("the reservation allows I/O on only one path")
)

// steadyAfter is shorter with quick pings where a path only joins the others, since little depends on it.
func (d *Disk) steadyAfter() time.Duration {
	if ping := d.cfg.Session.PingInterval; d.cfg.Spread && ping > 0 {
		return min(ping, steadyAfter)
	}
	return steadyAfter
}

// The ranks of a path, the best first.
const (
	rankOptimized = iota
	rankNonOptimized
	rankStandby
)

// rank orders paths by how well they reach the LUN. The caller holds the Disk's mutex.
func (p *path) rank() int {
	switch {
	case p.State == PathStandby:
		return rankStandby
	case p.Access != scsi.AccessOptimized:
		return rankNonOptimized
	}
	return rankOptimized
}

// blame returns how long p still comes last, for having refused a command. The caller holds the Disk's mutex.
func (p *path) blame(now time.Time) time.Duration {
	return max(p.refused.Add(holdDownTime).Sub(now), 0)
}

func (p *path) compare(other *path) int {
	return cmp.Or(cmp.Compare(p.rank(), other.rank()), cmp.Compare(p.index, other.index))
}

// review ends the links that should give way. It returns a path that should get a link beside the
// others now, or else when to look again.
func (d *Disk) review(links []*link) (add *path, again <-chan time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	exclusive, stopped := d.exclusive.Load(), d.recoveryStopped.Load()
	best := slices.MinFunc(links, func(a, b *link) int { return a.path.compare(b.path) }).path
	var used pathSet
	for i, l := range links {
		switch used |= l.path.bit(); {
		case exclusive && i > 0:
			l.end(errExclusive)
		case !exclusive && !stopped && l.path.rank() > best.rank():
			l.end(errBetterPath)
		}
	}
	if stopped || slices.ContainsFunc(links, (*link).ended) {
		return nil, nil
	}
	spread := d.cfg.Spread && !exclusive
	var next *path // the first to be steady, among those that are wanted
	for _, p := range d.paths {
		wanted := p.compare(best) < 0 || spread && p.rank() == best.rank()
		if p.State == PathReady && used&p.bit() == 0 && wanted && (next == nil || p.trusted.Before(next.trusted)) {
			next = p
		}
	}
	// Just after a transition, the watchers still tell of the states before it.
	passive := best.rank() == rankStandby && time.Since(best.activated) > activateAfter
	switch {
	case next == nil:
	case passive, !spread && time.Until(next.trusted) <= 0: // a path that cannot serve is not worth a wait
		for _, l := range links {
			l.end(errBetterPath)
		}
	case best.rank() == rankStandby:
		return nil, time.After(longestRetry)
	case time.Until(next.trusted) <= 0:
		return next, nil
	default:
		return nil, time.After(time.Until(next.trusted))
	}
	return nil, nil
}

// linkBeside returns a link on p that may join those in use, or nil. alive ends with the first of those.
func (d *Disk) linkBeside(alive context.Context, p *path) *link {
	if d.logins.take(alive) != nil {
		return nil
	}
	defer d.logins.release()
	d.mu.Lock()
	ctx, cancel := d.attemptOn(alive, p)
	d.mu.Unlock()
	defer cancel()
	l, err := d.tryPath(ctx, p, approach{beside: true})
	switch {
	case err == nil && d.recoveryStopped.Load():
		logOut(ctx, l)
	case err == nil:
		return l
	case alive.Err() == nil:
		d.holdDown(p, err, holdDownTime)
		d.events.report(Event{Kind: EventReconnectFailed, Portal: p.Portal, Err: err})
	}
	return nil
}

// leftPath decides how soon I/O may return to the path of l, which was left. If no other link goes on, search decides.
func (d *Disk) leftPath(l *link, othersGoOn bool) {
	written := d.cache.written.Load()
	d.mu.Lock()
	defer d.mu.Unlock()
	p, now := l.path, time.Now()
	p.written, p.joinPause = written, 0
	if refusal, ok := errors.AsType[cannotServeError](l.cause()); ok {
		l.hopeless = refusal.lasting || p.blame(now) > 0
		p.refused, p.trusted = now, now.Add(holdDownTime)
	} else if othersGoOn && !errors.Is(l.cause(), errExclusive) {
		p.trusted = now.Add(max(d.steadyAfter(), p.blame(now)))
	}
}

// holdDown records a failed try on p, and keeps I/O from returning to it for a while.
func (d *Disk) holdDown(p *path, err error, while time.Duration) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.paths) == 1 {
		p.State, p.Err = failedState(err), err
	}
	if d.cfg.Spread && !d.exclusive.Load() { // the next try costs the I/O nothing
		p.joinPause = min(max(2*p.joinPause, d.steadyAfter()), holdDownTime)
		while = p.joinPause
	}
	// A failback must not start while search would still pass the path over.
	if p.trusted = time.Now().Add(max(while, p.blame(time.Now()))); errors.Is(err, ErrDifferentLUN) && p.recheck != nil {
		p.recheck(err) // its watcher asked only once
	}
}

// mayServe reports whether p is not known to be in standby.
func (d *Disk) mayServe(p *path) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return len(d.paths) == 1 || p.State != PathStandby
}
