package lun

import (
	"context"
	"errors"
	"time"
)

// secondChance is how long the path that just failed gets while another is ready.
const secondChance = time.Second

// search tries the paths until one is admitted or ctx ends.
func (d *Disk) search(ctx context.Context, last *path, moving bool) *link {
	var (
		pause  backoff
		told   time.Time
		warned bool
		err    error
	)
	// The path that failed goes first: only a login there fences all that it holds.
	first := last
	if moving {
		first = nil
	}
	for tried := map[*path]bool{}; ctx.Err() == nil; {
		p, attempt, cancel := d.choose(ctx, first, tried)
		if p == nil {
			clear(tried)
			pause.wait(ctx, err, d.pathNews)
			continue
		}
		tried[p] = true
		var l *link
		if l, err = d.dial(attempt, p); err == nil {
			if err = d.admit(attempt, l); err != nil {
				l.logOut(attempt)
			}
		}
		cancel()
		if err == nil {
			return l
		}
		if ctx.Err() != nil { // a try that was cut short says nothing about the path
			break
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

// choose returns the path to try next and the context for that try, or nil.
func (d *Disk) choose(ctx context.Context, first *path, tried map[*path]bool) (*path, context.Context, context.CancelFunc) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if only := d.paths[0]; len(d.paths) == 1 && !tried[only] { // it has no watcher
		ctx, cancel := context.WithTimeout(ctx, d.cfg.LoginTimeout)
		return only, ctx, cancel
	}
	p := d.bestPath(tried)
	if p == nil {
		return nil, nil, nil
	}
	// With a write in doubt it is worth a try even if its watcher is down too.
	if first != nil && !tried[first] && (first.State == PathReady || len(d.recovery.unfenced) > 0) {
		if p = first; d.bestPath(map[*path]bool{first: true}) != nil {
			ctx, cancel := context.WithTimeout(ctx, secondChance)
			return p, ctx, cancel
		}
	}
	ctx, cancel := context.WithTimeout(ctx, d.cfg.LoginTimeout)
	stop := context.AfterFunc(p.alive, cancel)
	return p, ctx, func() {
		stop()
		cancel()
	}
}

// holdDown records a failed try on p, and keeps I/O from returning to it for a while.
func (d *Disk) holdDown(p *path, err error, while time.Duration) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.paths) == 1 {
		p.State, p.Err = failedState(err), err
	}
	p.trusted = time.Now().Add(while)
}
