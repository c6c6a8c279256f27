package lun

import (
	"context"
	"errors"
	"fmt"

	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/scsi"
	"github.com/iserctl/iserctl/pi"
)

// direct runs f on the link once its volume is confirmed, waiting through a recovery
// like a request. If the link is lost meanwhile, f runs again only if it may.
func (d *Disk) direct(ctx context.Context, repeatable bool, f func(*link) error) error {
	return d.onLink(ctx, repeatable, d.health.trusted, f)
}

// onLink is direct with a choice of what to wait for.
func (d *Disk) onLink(ctx context.Context, repeatable bool, ready func() bool, f func(*link) error) error {
	const tries = 3
	var spent *link
	for try, heldBack := 1, 0; ; {
		l, err := d.awaitLink(ctx, spent, ready)
		if err != nil {
			return err
		}
		err = f(l)
		if isLost(err) && !repeatable {
			d.health.lostWrite()
		}
		d.directs.Done()
		sense, _ := errors.AsType[scsi.Sense](err)
		switch {
		case needsNewLogin(sense), repeatable && (isLost(err) || errors.Is(err, errUnconfirmed)):
			spent = l
			try++
		case errors.As(err, new(heldError)):
			heldBack++
		default:
			return err
		}
		if try > tries || heldBack > promptRetries || ctx.Err() != nil {
			return err
		}
	}
}

// awaitLink returns a link other than spent, counted in d.directs.
func (d *Disk) awaitLink(ctx context.Context, spent *link, ready func() bool) (*link, error) {
	for {
		d.mu.Lock()
		l, moved, state, failure := d.link, d.moved, d.state, d.failure
		if l != nil && l != spent && ready() {
			d.directs.Add(1)
			d.mu.Unlock()
			return l, nil
		}
		d.mu.Unlock()
		if state == Failed || state == Closed {
			return nil, failure
		}
		select {
		case <-moved:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

// confirmed waits for the probe that a unit attention has called for, if any, and
// reports whether l still leads to the volume.
func (d *Disk) confirmed(ctx context.Context, l *link) bool {
	for {
		d.mu.Lock()
		current, moved := d.link == l, d.moved
		d.mu.Unlock()
		if d.health.trusted() || !current {
			return d.health.trusted()
		}
		select {
		case <-moved:
		case <-ctx.Done():
			return false
		}
	}
}

// sharedUnit runs commands on l's first session, beside its queue.
func (d *Disk) sharedUnit(l *link) unit {
	return unit{session: l.sessions[0], address: l.found.address, notice: d.notice, shared: true}
}

// Params returns how the tuples of the blocks from lba on are made and checked.
func (d *Disk) Params(lba uint64) pi.Params { return d.format.params(lba) }

// ReadUnchecked reads whole blocks, up to Info.MaxTransfer, and their tuples as
// the target stores them. Neither end checks them, so that the caller can.
func (d *Disk) ReadUnchecked(ctx context.Context, lba uint64, data, tuples []byte) error {
	f := &d.format
	blocks := len(data) / f.blockSize
	switch {
	case f.piType == pi.None:
		return ErrNoPI
	case blocks == 0 || blocks > f.maxBlocks || len(data) != blocks*f.blockSize || len(tuples) != blocks*pi.TupleLen:
		return fmt.Errorf("%d bytes of data and %d of tuples are not 1 to %d blocks of %d", len(data), len(tuples), f.maxBlocks, f.blockSize)
	}
	var t iscsi.Task
	f.rw(&t, scsi.RW{LBA: lba, Blocks: uint32(blocks)}, data, scsi.ProtectUnchecked)
	t.Signature.Memory, t.Signature.Check, t.Tuples = pi.Separate, 0, tuples
	if err := d.Do(ctx, &t); err != nil {
		return err
	}
	return movedAll(&t)
}

// Rescan asks the LUN about itself again, and takes on its size if it has grown.
// The Disk does the same when the target announces a change.
func (d *Disk) Rescan(ctx context.Context) (Info, error) {
	err := d.onLink(ctx, true, d.health.usable, func(l *link) error {
		var f findings
		if err := f.probe(ctx, d.sharedUnit(l), d.cfg.LUN); err != nil {
			return err
		}
		if err := d.recognize(&f); err != nil {
			d.health.distrust(err)
			return err
		}
		d.update(&f)
		return nil
	})
	return d.Info(), err
}

// update takes on what may change about the volume: a larger size, and a write cache. New PI it only reports.
func (d *Disk) update(f *findings) {
	if f.formattedPI() != pi.None && d.Info().FormattedPI == pi.None && !d.piAdded.Swap(true) {
		d.events.report(Event{Kind: EventPIAdded})
	}
	if (f.mode.WriteCache || !f.mode.HasCaching) && !d.cache.volatile.Swap(true) {
		d.changes.note()
	}
	size := f.size()
	for old := d.size.Load(); size > old; old = d.size.Load() {
		if d.size.CompareAndSwap(old, size) {
			d.changes.note()
			d.events.report(Event{Kind: EventResized})
		}
	}
}

// rescanWhenTold runs the rescans that the target's unit attentions call for, and
// lets the queues go on once the volume is confirmed.
func (d *Disk) rescanWhenTold(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-d.health.probeDue:
		}
		announced := d.health.unanswered()
		if _, err := d.Rescan(ctx); err != nil {
			if d.health.unanswered() != 0 { // else a new link has had its own probe
				d.health.distrust(fmt.Errorf("probe the LUN after a unit attention: %w", err))
			}
		} else if d.health.confirm(announced) { // else another rescan is due
			d.mu.Lock()
			d.move()
			d.mu.Unlock()
			for _, q := range d.queues {
				q.change(func() {})
			}
		}
	}
}

// List returns the disks behind a session's target.
func List(ctx context.Context, s *iscsi.Session) ([]scsi.LUN, error) {
	luns, err := reportLUNs(ctx, unit{session: s})
	if unsupported(err) {
		luns, err = []scsi.LUN{0}, nil
	}
	if err != nil {
		return nil, fmt.Errorf("list the LUNs: %w", err)
	}
	var disks []scsi.LUN
	for _, address := range luns {
		var f findings
		switch err := f.inquire(ctx, unit{session: s, address: address}); {
		case err == nil:
			disks = append(disks, address)
		case isLost(err):
			return nil, fmt.Errorf("ask LUN %v what it is: %w", address, err)
		}
	}
	return disks, nil
}
