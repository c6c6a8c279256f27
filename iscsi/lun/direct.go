package lun

import (
	"context"
	"errors"
	"fmt"

	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/scsi"
	"github.com/iserctl/iserctl/pi"
)

// Do runs any command on the Disk's own session and waits for it, beside the
// Disk's requests. It sets t.LUN and t.Done, and repeats t while the target says
// "later". ctx ends only the waits between tries: a command that was sent takes
// its own time.
func (d *Disk) Do(ctx context.Context, t *iscsi.Task) error {
	return d.direct(ctx, !t.Write, func(u unit) error { return u.do(ctx, t) })
}

// direct runs f on the first session of the link, waiting through a recovery
// like a request. If the link is lost meanwhile, f runs again only if it may.
func (d *Disk) direct(ctx context.Context, repeatable bool, f func(unit) error) error {
	const tries = 3
	for try := 1; ; try++ {
		l, moved, err := d.awaitLink(ctx)
		if err != nil {
			return err
		}
		err = f(unit{session: l.sessions[0], address: l.found.address, notice: d.notice, shared: true})
		if isLost(err) && !repeatable {
			d.inDoubt.Store(true)
		}
		d.directs.Done()
		sense, _ := errors.AsType[scsi.Sense](err)
		if again := isLost(err) && repeatable || spoilsLink(sense); !again || try == tries {
			return err
		}
		select {
		case <-moved:
		case <-ctx.Done():
			return err
		}
	}
}

// awaitLink returns the link, counted in d.directs, and a channel that is closed when it is left.
func (d *Disk) awaitLink(ctx context.Context) (*link, <-chan struct{}, error) {
	for {
		d.mu.Lock()
		l, moved, state, failure := d.link, d.moved, d.state, d.failure
		if l != nil && !d.suspect.Load() {
			d.directs.Add(1)
			d.mu.Unlock()
			return l, moved, nil
		}
		d.mu.Unlock()
		if state == Failed || state == Closed {
			return nil, nil, failure
		}
		select {
		case <-moved:
		case <-ctx.Done():
			return nil, nil, context.Cause(ctx)
		}
	}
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
	err := d.direct(ctx, true, func(u unit) error {
		f, err := probe(ctx, u, d.cfg.LUN)
		if err != nil {
			return err
		}
		if err := d.recognize(&f); err != nil {
			d.distrust(err)
			return err
		}
		d.update(&f)
		return nil
	})
	return d.Info(), err
}

// update takes on what may change about the volume: a larger size, and a write cache.
func (d *Disk) update(f *findings) {
	if f.mode.WriteCache || !f.mode.HasCaching {
		d.mayCache.Store(true)
	}
	size := f.size()
	for old := d.size.Load(); size > old; old = d.size.Load() {
		if d.size.CompareAndSwap(old, size) {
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
		case <-d.changed:
		}
		unsure := d.unsure.Load()
		if _, err := d.Rescan(ctx); err != nil {
			if d.unsure.Load() != 0 { // else a new link has had its own probe
				d.distrust(fmt.Errorf("probe the LUN after a unit attention: %w", err))
			}
		} else if d.unsure.CompareAndSwap(unsure, 0) { // else another rescan is due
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
