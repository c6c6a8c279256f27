package lun

import (
	"context"
	"errors"
	"fmt"
	"sync"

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
	group string
}

// sessionConfig returns the login of a session. Each live session needs an ISID
// of its own, so its role is folded into the Disk's.
func (d *Disk) sessionConfig(queue, watcher int) iscsi.Config {
	cfg := d.cfg.Session
	cfg.ISID[4] ^= byte(watcher)
	cfg.ISID[5] ^= byte(queue)
	return cfg
}

// dial logs every queue in on p, and probes the LUN. It sends no other command.
func (d *Disk) dial(ctx context.Context, p *path) (*link, error) {
	l := &link{path: p}
	for i := range d.queues {
		if err := d.join(ctx, l, i); err != nil {
			l.logOut(ctx)
			return nil, err
		}
	}
	return l, nil
}

func (d *Disk) join(ctx context.Context, l *link, queue int) error {
	cfg := d.sessionConfig(queue, 0)
	cfg.Limits.Memory = d.arena.Bytes()
	if d.Info().Depth > 0 { // it is a reconnect
		cfg.Limits.MinTransfer = d.format.maxBlocks * stride(d.format.blockSize, d.format.piType)
	}
	cfg.BatchEnd = d.queues[queue].deliver
	cfg.Attention = func(_ scsi.LUN, sense scsi.Sense) { d.notice(sense) }
	s, err := iscsi.Login(ctx, l.path.dialer, cfg)
	if err != nil {
		return err
	}
	l.sessions = append(l.sessions, s)
	group := s.Keys().Get("TargetPortalGroupTag")
	// What the LUN says before it is probed is no news, except for lost writes.
	u := unit{session: s, notice: d.noticeLoss}
	if queue == 0 {
		l.group = group
		l.found, err = probe(ctx, u, d.cfg.LUN)
		return err
	}
	// A redirect can send each login somewhere else.
	var f findings
	if err := f.identify(ctx, u, d.cfg.LUN, awaitReady); err != nil {
		return err
	}
	if group != l.group || f.identity() != l.found.identity() || f.address != l.found.address {
		return errors.New("the sessions of the queues ended up in different portal groups or at different LUNs; use one queue")
	}
	return nil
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
	f, err := newFormat(&l.found, d.cfg.PI, l.limits().MaxTransfer)
	switch {
	case err != nil:
		return err
	case f.maxBlocks < d.format.maxBlocks:
		return fmt.Errorf("commands now carry only %d blocks, and the disk was set up for %d; log out and in again", f.maxBlocks, d.format.maxBlocks)
	case d.format.mode.FUA && !f.mode.FUA && f.mode.HasCaching:
		return errors.New("the LUN no longer takes the FUA bit; log out and in again")
	}
	return d.fence(ctx, l)
}

// fence makes sure that no write of an earlier link can still land. The logins
// have done that for their own portal group. For any other, the old connection
// was reset, and a LOGICAL UNIT RESET ends what the target holds from it.
func (d *Disk) fence(ctx context.Context, l *link) error {
	delete(d.doubts, l.group)
	if len(d.doubts) == 0 {
		return nil
	}
	if err := l.sessions[0].ResetLUN(ctx, l.found.address); err != nil {
		return fmt.Errorf("fence the writes that were under way on another path: %w", err)
	}
	clear(d.doubts)
	return nil
}
