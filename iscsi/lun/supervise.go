package lun

import (
	"context"
	"errors"
	"slices"
	"time"
)

const (
	// attemptTimeout bounds the orderly end of a link, and is the default of Config.LoginTimeout.
	attemptTimeout = 15 * time.Second
	// quietLogoutTimeout bounds a logout that nothing depends on.
	quietLogoutTimeout = time.Second
)

// recovery is what one link leaves for the next. It belongs to Open, then to the
// supervisor or the search that it waits for, and at last to Close.
type recovery struct {
	// unfenced has the sessions that may still run a write, with their link if it was this Disk's.
	unfenced  map[nexus]*link
	left      []*link // links that have ended, and are not yet in unfenced
	reporting powerOnReporting
	flaps     flaps
	noTrial   bool // the trial read of Open has cost a login
}

// supervise owns the Disk's links: it adds to them, leaves those that end, and finds the
// next when none is left. When ctx ends it leaves the links, if there are any, to Close.
func (d *Disk) supervise(ctx context.Context, links []*link) {
	var futile backoff // for links that end before they have served anything
	for len(links) > 0 {
		born, before := time.Now(), d.Stats().served()
		if links = d.awaitEnd(ctx, links); ctx.Err() != nil {
			return
		}
		timeout := d.cfg.RecoveryTimeout
		if !slices.ContainsFunc(links, (*link).lost) { // it was our choice, so I/O does not fail before the next link had its chance
			timeout = max(timeout, attemptTimeout, d.cfg.LoginTimeout)
		}
		if slices.ContainsFunc(links, (*link).saidLater) { // the other paths may say the same, which must not shorten the wait
			timeout = max(timeout, maxRetryTime-patience)
		}
		deadline := time.After(timeout)
		var last *link
		if links, last = d.leaveEnded(ctx, links); len(links) > 0 {
			d.goOn(links, last != nil, false)
			continue
		}
		if d.recoveryStopped.Load() {
			d.giveUp(last.cause())
			return
		}
		if last.wasLost {
			d.sessionLost(last.path, born)
		}
		if d.Stats().served() == before && time.Since(born) < time.Second {
			futile.wait(ctx, last.cause(), nil)
		} else {
			futile = backoff{}
		}
		if l := d.recover(ctx, last, deadline); l != nil {
			links = []*link{l}
			d.goOn(links, true, true)
		}
	}
}

// goOn sends the I/O over links again.
func (d *Disk) goOn(links []*link, interrupted, probed bool) {
	if interrupted {
		d.reconnects.Add(1)
	}
	d.use(links, probed)
	if interrupted {
		d.events.report(Event{Kind: EventReconnected, Portal: links[0].path.Portal})
	}
}

// awaitEnd waits until one of the links has ended or should be left, or the I/O has stopped for
// another reason. Meanwhile it adds the links that the policy wants, and it returns them all.
func (d *Disk) awaitEnd(ctx context.Context, links []*link) []*link {
	for {
		alive, stop := anyEnd(ctx, links...)
		var added *link
		for added == nil && alive.Err() == nil && d.health.usable() {
			p, review := d.review(links)
			if p != nil {
				added = d.linkBeside(alive, p)
				continue
			}
			select {
			case <-alive.Done():
			case <-d.pathNews:
			case <-review:
			}
		}
		if stop(); added == nil {
			return links
		}
		links = append(slices.Clip(links), added)
		d.use(links, false)
		d.events.report(Event{Kind: EventPathChanged, Portal: added.path.Portal, State: PathActive})
	}
}

// recover returns the next link, or nil if ctx ends first. From the deadline
// until then, I/O fails.
func (d *Disk) recover(ctx context.Context, last *link, deadline <-chan time.Time) *link {
	first := last.path
	if cause := last.cause(); errors.Is(cause, errBetterPath) || errors.As(cause, new(cannotServeError)) {
		first = nil
	}
	found := make(chan *link)
	go func() { found <- d.search(ctx, first, last.hopeless) }()
	select {
	case l := <-found:
		return l
	case <-deadline:
		d.giveUp(last.cause())
		return <-found
	}
}
