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

// link is a session for each queue, all on one path. They start and end
// together, so that no queue sends while another has a write in doubt.
type link struct {
	path     *path
	sessions []*iscsi.Session
	found    findings
	// group is the target's portal group. A login fences an older session only
	// within one group (RFC 7143, 6.3.5).
	group        string
	askedToLeave signal
	// ordered says that an ORDERED command has ended since the logins, and with it
	// every write of the sessions that those replaced.
	ordered bool
}

func newLink(p *path) *link { return &link{path: p, askedToLeave: newSignal()} }

// sessions names those of the queues.
func (d *Disk) sessions() Sessions {
	return Sessions{InitiatorName: d.cfg.Session.InitiatorName, ISID: d.cfg.Session.ISID, Queues: len(d.queues)}
}

// smallSession returns the login of a session that carries no requests.
func (d *Disk) smallSession() iscsi.Config {
	cfg := d.cfg.Session
	cfg.Limits, cfg.AskedToLeave = iscsi.Limits{Depth: 4, MaxTransfer: maxParameterData}, nil
	return cfg
}

// logOutQuietly ends a session that nothing depends on.
func logOutQuietly(ctx context.Context, s *iscsi.Session) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), quietLogoutTimeout)
	defer cancel()
	_ = s.Logout(ctx)
}

func portalGroup(s *iscsi.Session) string { return s.Keys().Get("TargetPortalGroupTag") }

// dial logs every queue in on p, and probes the LUN. It sends no other command.
func (d *Disk) dial(ctx context.Context, p *path) (*link, error) {
	defer d.endSuspicion()
	l := newLink(p)
	a, err := d.join(ctx, l)
	vendor := d.vendor(l)
	if d.judgePowerOn(a, vendor, err == nil) {
		// Not a logout: the target must see what it saw before the last login.
		l.reset(errLoginRepeated)
		l = newLink(p)
		if a, err = d.join(ctx, l); a.powerOn {
			d.recovery.reporting = reportsEverySession
		} else {
			d.judgePowerOn(a, vendor, false)
			d.poweredOn()
		}
	}
	for err == nil && len(l.sessions) < len(d.queues) {
		a, err = d.join(ctx, l)
		// A new ISID hears of a power-on of long ago. A recent one has ended the first session.
		first := unit{session: l.sessions[0], address: l.found.address, notice: d.persistLoss}
		if !a.powerOn || d.cache.dirty() && ready(ctx, first) != nil {
			d.judgePowerOn(a, vendor, false)
		}
	}
	if err != nil {
		l.logOut(ctx)
		return nil, err
	}
	return l, nil
}

var errLoginRepeated = errors.New("the login is repeated, to see whether the target tells every session of a power-on")

// join adds the session of the next queue to l.
func (d *Disk) join(ctx context.Context, l *link) (a firstAnswer, err error) {
	queue := len(l.sessions)
	cfg := d.cfg.Session
	cfg.ISID, cfg.Limits.Memory = d.sessions().isid(queue), d.arena.Bytes()
	if d.Info().Depth > 0 { // it is a reconnect
		cfg.Limits.MinTransfer = d.format.maxBlocks * stride(d.format.blockSize, d.format.piType)
	}
	cfg.BatchEnd, cfg.AskedToLeave = d.queues[queue].deliver, l.askedToLeave.send
	cfg.Attention = func(_ scsi.LUN, sense scsi.Sense) { d.notice(sense) }
	s, err := iscsi.Login(ctx, l.path.dialer, cfg)
	if err != nil {
		return a, err
	}
	l.sessions = append(l.sessions, s)
	defer func(born time.Time) {
		if isLost(err) && ctx.Err() == nil {
			d.sessionLost(l.path, born)
		}
	}(time.Now())
	// What the LUN says before it is probed is no news, except for lost writes.
	a.onPowerOn = func() { d.suspectLoss(l) }
	u := unit{session: s, notice: d.persistLoss, first: &a}
	if queue == 0 {
		l.group = portalGroup(s)
		err = l.found.probe(ctx, u, d.cfg.LUN)
		return a, err
	}
	// A redirect can send each login somewhere else.
	var f findings
	if err := f.identify(ctx, u, d.cfg.LUN, awaitReady); err != nil {
		return a, err
	}
	if portalGroup(s) != l.group || f.identity() != l.found.identity() || f.address != l.found.address {
		return a, errors.New("the sessions of the queues ended up in different portal groups or at different LUNs; use one queue")
	}
	return a, nil
}

// limits returns what all of the link's sessions can carry.
func (l *link) limits() iscsi.Limits {
	limits := l.sessions[0].Limits()
	for _, s := range l.sessions {
		limits.MaxTransfer = min(limits.MaxTransfer, s.Limits().MaxTransfer)
	}
	return limits
}

// logOut ends the sessions in order, or by a reset once ctx has ended.
func (l *link) logOut(ctx context.Context) {
	var all sync.WaitGroup
	for _, s := range l.sessions {
		// A failure leaves commands in doubt, and they say so themselves.
		all.Go(func() { _ = s.Logout(ctx) })
	}
	all.Wait()
}

// reset ends the sessions at once. Nothing that we still hold is sent.
func (l *link) reset(cause error) {
	for _, s := range l.sessions {
		s.Close(cause)
	}
}

// anyEnd returns a context that ends with the first of the sessions, and with its cause.
func (l *link) anyEnd(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	var all sync.WaitGroup
	for _, s := range l.sessions {
		all.Go(func() {
			select {
			case <-s.Done():
				cancel(s.Err())
			case <-ctx.Done():
			}
		})
	}
	return ctx, func() {
		cancel(nil)
		all.Wait()
	}
}

// admit decides whether a new link may carry the Disk's I/O, and fences what
// earlier links left in doubt.
func (d *Disk) admit(ctx context.Context, l *link) error {
	if err := d.recognize(&l.found); err != nil {
		return err
	}
	if err := d.matchPath(l.path, &l.found, false); err != nil {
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
	return d.fenceWritesInDoubt(ctx, l)
}
