package lun

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/scsi"
	"github.com/iserctl/iserctl/pi"
)

// direct runs f on the links in use once their volume is confirmed, waiting through a recovery like
// a request. If one is lost meanwhile, f runs again only if it may. If not, it must write only through the first.
func (d *Disk) direct(ctx context.Context, repeatable bool, f func([]*link) error) error {
	return d.onLink(ctx, repeatable, d.health.trusted, f)
}

// onLink is direct with a choice of what to wait for.
func (d *Disk) onLink(ctx context.Context, repeatable bool, ready func() bool, f func([]*link) error) error {
	const tries = 3
	var spent uint64
	for try, heldBack := 1, 0; ; {
		links, epoch, err := d.awaitLinks(ctx, spent, ready)
		if err != nil {
			return err
		}
		err = f(links)
		if isLost(err) && !repeatable {
			links[0].writeInDoubt.Store(true)
			d.distrust(links[0], err) // the caller's next write could take another session
		}
		d.directs.Done()
		sense, _ := errors.AsType[scsi.Sense](err)
		switch {
		case needsNewLogin(sense), repeatable && (isLost(err) || errors.Is(err, errUnconfirmed)):
			spent = epoch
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

// awaitLinks returns the links of an epoch other than spent, counted in d.directs.
func (d *Disk) awaitLinks(ctx context.Context, spent uint64, ready func() bool) ([]*link, uint64, error) {
	for {
		d.mu.Lock()
		links, epoch, moved, state, failure := d.links, d.epoch, d.moved, d.state, d.failure
		if links != nil && epoch != spent && ready() {
			d.directs.Add(1)
			d.mu.Unlock()
			return links, epoch, nil
		}
		d.mu.Unlock()
		if state == Failed || state == Closed {
			return nil, 0, failure
		}
		select {
		case <-moved:
		case <-ctx.Done():
			return nil, 0, context.Cause(ctx)
		}
	}
}

// confirmed waits for the probe that a unit attention has called for, if any, and
// reports whether l still leads to the volume.
func (d *Disk) confirmed(ctx context.Context, l *link) bool {
	for {
		d.mu.Lock()
		current, moved := slices.Contains(d.links, l), d.moved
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
	u := d.unit(l)
	u.shared = true
	return u
}

// unit runs commands on l's first session while nothing else does.
func (d *Disk) unit(l *link) unit {
	return unit{session: l.sessions[0], address: l.found.address, notice: func(sense scsi.Sense) { d.notice(l, sense) }}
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
	err := d.Do(ctx, &t)
	if reactionTo(err).has(tryShortCDB) && f.width.shorten(&t) {
		err = d.Do(ctx, &t)
	}
	if err != nil {
		return err
	}
	f.width.passed(&t)
	return movedAll(&t)
}

// Rescan asks the LUN about itself again, and takes on its size if it has grown.
// The Disk does the same when the target announces a change.
func (d *Disk) Rescan(ctx context.Context) (Info, error) {
	_, err := d.rescan(ctx)
	return d.Info(), err
}

// rescan probes through every link in use. If that fails, it also returns the link that it asked last.
func (d *Disk) rescan(ctx context.Context) (asked *link, err error) {
	err = d.onLink(ctx, true, d.health.usable, func(links []*link) error {
		found := make([]*findings, len(links))
		for i, l := range links {
			asked, found[i] = l, new(findings)
			if err := found[i].probe(ctx, d.sharedUnit(l), l.path.route.LUN); err != nil {
				return err
			}
			if err := d.recognize(l.path, found[i]); err != nil {
				d.distrust(l, err)
				return err
			}
		}
		// The LUN has grown once every path has that size.
		d.update(slices.MinFunc(found, func(a, b *findings) int { return cmp.Compare(a.size(), b.size()) }))
		return nil
	})
	return asked, err
}

// update takes on what may change about the volume: a larger size, and a write cache. New PI it only reports.
func (d *Disk) update(f *findings) {
	if f.formattedPI() != pi.None && d.Info().FormattedPI == pi.None && !d.piAdded.Swap(true) {
		d.events.report(Event{Kind: EventPIAdded})
	}
	if f.mode.WriteCache {
		d.cache.shown.Store(true)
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
		if l, err := d.rescan(ctx); err != nil {
			if d.health.unanswered() != 0 { // else a new link has had its own probe
				d.distrust(l, fmt.Errorf("probe the LUN after a unit attention: %w", err))
			}
		} else if d.health.confirm(announced) { // else another rescan is due
			d.mu.Lock()
			d.move()
			d.mu.Unlock()
			d.pumpAll()
		}
	}
}

// List returns the disks behind a session's target.
func List(ctx context.Context, s *iscsi.Session) ([]scsi.LUN, error) {
	luns, err := reportLUNs(ctx, unit{session: s})
	if sense, _ := errors.AsType[scsi.Sense](err); sense.Key == scsi.KeyIllegalRequest {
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

// Identify asks LUN n only what a port in standby must answer too. The result has the
// vendor, product and revision, the identity and the serial number.
func Identify(ctx context.Context, s *iscsi.Session, n int) (Info, error) {
	var f findings
	if err := f.identify(ctx, unit{session: s}, n); err != nil {
		return Info{}, err
	}
	return Info{Vendor: f.inquiry.Vendor, Product: f.inquiry.Product, Revision: f.inquiry.Revision, Identity: f.id.Identity, Serial: f.serial}, nil
}
