package lun

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/iserctl/iserctl/internal/base/reap"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/scsi"
)

// link is a session for each queue, all on one path. They start and end
// together, so that no queue sends while another has a write in doubt.
type link struct {
	path *path
	approach
	nexus
	sessions []*iscsi.Session
	found    findings
	// Each queue has a lane to its own session, and one to the first for when that alone may carry I/O.
	lanes, soleLanes []*lane

	// end asks the supervisor to leave the link, and over is done from then on.
	end  context.CancelCauseFunc
	over context.Context
	// writeInDoubt says that it has lost a write that it had sent. The target may
	// still run that, so it must be fenced.
	writeInDoubt atomic.Bool

	// ordered says that an ORDERED command has ended since the logins, and with it
	// every write of the sessions that those replaced.
	ordered bool
	wasLost bool // it was not left in order
	// hopeless says that it was left for a refusal which a new link on its path would meet again.
	hopeless bool

	// changed says that a unit attention has outdated its probe, which counts until it is used.
	changed, used atomic.Bool
}

// hear takes in a refusal that came after the probe.
func (l *link) hear(sense scsi.Sense) {
	if tellsOfChange(sense) {
		l.changed.Store(true)
	}
}

// firstUse reports whether l is new, and needs another probe before any I/O.
func (l *link) firstUse() bool { return !l.used.Swap(true) && l.changed.Load() }

// nexus says which sessions of the Disk a link's logins replace: those with the same
// ISIDs in the same portal group (RFC 7143, 6.3.5).
type nexus struct {
	group string
	isid  [6]byte // of the first queue
}

func newLink(p *path, how approach) *link {
	l := &link{path: p, approach: how}
	l.over, l.end = context.WithCancelCause(context.Background())
	return l
}

// lost reports whether one of the sessions has ended.
func (l *link) lost() bool {
	for _, s := range l.sessions {
		if err := s.Err(); err != nil {
			l.end(err)
			return true
		}
	}
	return false
}

// ended reports whether l must carry no more requests.
func (l *link) ended() bool { return l.lost() || l.over.Err() != nil }

// cause says why l has ended.
func (l *link) cause() error { return context.Cause(l.over) }

// sessions names those of the queues.
func (d *Disk) sessions() Sessions {
	s := Sessions{InitiatorName: d.cfg.Session.InitiatorName, ISID: d.cfg.Session.ISID, Queues: len(d.queues)}
	if d.cfg.Spread {
		s.Paths = len(d.paths)
	}
	return s
}

// dial logs every queue in on p, and probes the LUN. It sends no other command.
func (d *Disk) dial(ctx context.Context, p *path, how approach) (*link, error) {
	defer d.endSuspicion()
	l := newLink(p, how)
	a, err := d.join(ctx, l)
	vendor := d.vendor(l)
	if d.judgePowerOn(a, vendor, err == nil) {
		// Not a logout: the target must see what it saw before the last login.
		l.reset(errLoginRepeated)
		l = newLink(p, how)
		a, err = d.join(ctx, l)
		d.judgeRepeatedLogin(a, vendor)
	}
	for err == nil && len(l.sessions) < len(d.queues) {
		a, err = d.join(ctx, l)
		// A new ISID hears of a power-on of long ago. A recent one has ended the first session.
		first := unit{session: l.sessions[0], address: l.found.address, notice: func(sense scsi.Sense) {
			d.persistLoss(sense)
			l.hear(sense)
		}}
		if !a.powerOn || d.cache.dirty() && ready(ctx, first) != nil {
			d.judgePowerOn(a, vendor, false)
		}
	}
	if err != nil {
		logOut(ctx, l)
		return nil, err
	}
	for _, s := range l.sessions {
		l.lanes = append(l.lanes, newLane(l, s, depthOf(s)))
		l.soleLanes = append(l.soleLanes, newLane(l, l.sessions[0], max(depthOf(l.sessions[0])/len(l.sessions), 1)))
	}
	return l, nil
}

var errLoginRepeated = errors.New("the login is repeated, to see whether the target tells every session of a power-on")

// join adds the session of the next queue to l.
func (d *Disk) join(ctx context.Context, l *link) (a firstAnswer, err error) {
	queue := len(l.sessions)
	route := &l.path.route
	cfg := d.cfg.session(route, d.sessions().isids(l.path.index)[queue])
	cfg.Limits.Memory = d.arena.Bytes()
	if d.Info().Depth > 0 { // it is a reconnect
		cfg.Limits.MinTransfer = d.format.maxBlocks * stride(d.format.blockSize, d.format.piType)
	}
	cfg.BatchEnd, cfg.AskedToLeave = d.queues[queue].batchEnd, func() { l.end(iscsi.ErrAskedToLeave) }
	cfg.Attention = func(_ scsi.LUN, sense scsi.Sense) { d.notice(l, sense) }
	s, err := iscsi.Login(reap.With(ctx, &d.queues[queue].reaping), route.Dialer, cfg)
	if err != nil {
		return a, err
	}
	l.sessions = append(l.sessions, s)
	d.groups.saw(l.path, len(d.paths), d.cfg.portalGroup(route, s))
	defer func(born time.Time) {
		if isLost(err) && ctx.Err() == nil {
			d.sessionLost(l.path, born)
		}
	}(time.Now())
	// What the LUN says before it is probed is no news, except for lost writes.
	a.onPowerOn = func() { d.suspectLoss(l) }
	u := unit{session: s, notice: d.persistLoss, first: &a}
	if l.beside && !d.leftUnflushed(l.path) { // a power-on of its controller has cost nothing
		u = unit{session: s, notice: func(sense scsi.Sense) {
			if !isPowerOn(sense) {
				d.persistLoss(sense)
			}
		}}
	}
	if queue == 0 {
		l.nexus = nexus{d.cfg.portalGroup(route, s), cfg.ISID}
		err = d.probeThrough(ctx, l, u)
		return a, err
	}
	// A redirect can send each login somewhere else.
	var f findings
	if err := f.identify(ctx, u, route.LUN, awaitReady); err != nil {
		return a, err
	}
	if d.cfg.portalGroup(route, s) != l.group || f.identity() != l.found.identity() || f.address != l.found.address {
		return a, errors.New("the sessions of the queues ended up in different portal groups or at different LUNs; use one queue")
	}
	return a, nil
}

// leftUnflushed reports whether p may have acknowledged writes that no flush has covered.
func (d *Disk) leftUnflushed(p *path) bool {
	d.mu.Lock()
	written := p.written
	d.mu.Unlock()
	return !d.cache.covered(written)
}

// limits returns what all of the link's sessions can carry.
func (l *link) limits() iscsi.Limits {
	limits := l.sessions[0].Limits()
	for _, s := range l.sessions {
		limits.MaxTransfer = min(limits.MaxTransfer, s.Limits().MaxTransfer)
	}
	return limits
}

// reset ends the sessions at once. Nothing that we still hold is sent.
func (l *link) reset(cause error) {
	for _, s := range l.sessions {
		s.Close(cause)
	}
}

// anyEnd returns a context that ends with the first of links, and with its cause.
func anyEnd(ctx context.Context, links ...*link) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	var all sync.WaitGroup
	for _, l := range links {
		for _, s := range l.sessions {
			all.Go(func() {
				select {
				case <-s.Done():
					l.end(s.Err())
				case <-l.over.Done():
				case <-ctx.Done():
					return
				}
				cancel(l.cause())
			})
		}
	}
	return ctx, func() {
		cancel(nil)
		all.Wait()
	}
}

// admit decides whether a new link may carry the Disk's I/O, and fences what
// earlier links left in doubt.
func (d *Disk) admit(ctx context.Context, l *link) error {
	if err := d.recognize(l.path, &l.found); err != nil {
		return err
	}
	if err := d.matchPath(l.path, &l.found, l.beside); err != nil {
		return err
	}
	f, err := newFormat(&l.found, d.cfg.PI, l.limits().MaxTransfer)
	switch {
	case err != nil:
		return err
	case f.maxBlocks < d.format.maxBlocks:
		return fmt.Errorf("commands now carry only %d blocks, and the disk was set up for %d; log out and in again", f.maxBlocks, d.format.maxBlocks)
	case d.format.mode.FUA && !f.mode.FUA && f.mode.HasCaching:
		return errors.New("the LUN no longer takes the FUA bit; log out and in again")
	}
	if err := d.keyring.admit(ctx, l); err != nil { // first, since a reservation can refuse the fence's command
		return err
	}
	return d.fenceWritesInDoubt(ctx, l, true)
}
