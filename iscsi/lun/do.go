package lun

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/scsi"
)

// Do runs any command on the Disk's own session and waits for it, beside the
// Disk's requests. It sets t.LUN and t.Done, and repeats t while the target says
// "later". ctx ends only the waits between tries: a command that was sent takes
// its own time.
//
// The rules for requests hold here too. Nothing is sent to a volume that may be
// another one. A command that can change blocks fails with block.ErrReadOnly on a
// read-only Disk, and is covered by the next flush. A SYNCHRONIZE CACHE fails if
// writes were lost. Only a command that sends no data and changes no block is
// repeated after a lost connection.
//
// A PERSISTENT RESERVE OUT acts for all queues and paths: see [Registration]. While the Disk holds a
// reservation of type 1 or 3, one session carries all I/O, and takes it along to another path.
// REGISTER AND MOVE and SPEC_I_PT only pass through.
func (d *Disk) Do(ctx context.Context, t *iscsi.Task) error {
	writes := changesBlocks(t)
	if writes {
		if err := d.beginWrite(); err != nil {
			return err
		}
		defer d.shutdown.writers.Done()
		if err := d.holds.beginDirectWrite(ctx); err != nil {
			return err
		}
		defer d.holds.endDirectWrite()
	}
	covers := d.cache.written.Load() // first, or it could count the writes of a path that joins meanwhile
	return d.direct(ctx, !writes && !t.Write, func(links []*link) error {
		flushed := d.cache.flushed.Load()
		rw, _ := t.CDB.RW()
		if !isFlush(t) || d.exclusive.Load() && !d.narrowing.Load() {
			links = links[:1]
		}
		for _, l := range links {
			if err := d.doOn(ctx, l, t); err != nil {
				if isFlush(t) || rw.Write && rw.FUA {
					d.noticeFailedSync(err, flushed)
				}
				return err
			}
		}
		if writes {
			d.cache.wrote(0, rw.FUA && d.format.mode.FUA)
		}
		if !d.confirmed(ctx, links[0]) {
			return errUnconfirmed
		}
		return d.flushedByDo(t, covers)
	})
}

func (d *Disk) doOn(ctx context.Context, l *link, t *iscsi.Task) error {
	if out, ok := t.CDB.ReserveOut(t.Data); ok && t.Write {
		return d.keyring.run(ctx, l, t, out)
	}
	return d.unitInUse(l).do(ctx, t)
}

// unitInUse is sharedUnit for commands that must reach no other volume.
func (d *Disk) unitInUse(l *link) unit {
	u := d.sharedUnit(l)
	u.mayRepeat = d.health.trusted
	return u
}

var errUnconfirmed = errors.New("the LUN announced a change while the command ran, which may have reached another volume")

// beginWrite makes Close wait for a write before its last flush.
func (d *Disk) beginWrite() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case d.geometry.ReadOnly:
		return block.ErrReadOnly
	case d.shutdown.begun:
		return block.ErrShutdown
	}
	d.shutdown.writers.Add(1)
	return nil
}

func isFlush(t *iscsi.Task) bool {
	return t.CDB.Opcode() == scsi.OpSynchronizeCache10 || t.CDB.Opcode() == scsi.OpSynchronizeCache16
}

// flushedByDo accounts for a command that succeeded, if it is a flush.
func (d *Disk) flushedByDo(t *iscsi.Task, covers uint64) error {
	if !isFlush(t) {
		return nil
	}
	d.cache.shown.Store(true)
	// With a range or the IMMED bit it vouches for less than all.
	if !slices.ContainsFunc(t.CDB.Bytes()[1:], func(b byte) bool { return b != 0 }) {
		d.cache.synced(covers)
	}
	if d.takeLoss(nil) {
		return fmt.Errorf("flush: %w", errCacheLost)
	}
	return nil
}

// changesBlocks errs towards yes: a command that sends data does, unless it is known not to.
func changesBlocks(t *iscsi.Task) bool {
	const (
		formatUnit, sanitize, writeLong10, serviceActionOut16 = 0x04, 0x48, 0x3f, 0x9f
		modeSelect6, modeSelect10, logSelect, maintenanceOut  = 0x15, 0x55, 0x4c, 0xa4
		verify10, verify12, verify16, reserve10, release10    = 0x2f, 0xaf, 0x8f, 0x56, 0x57
		serviceActionAt, writeSame32                          = 9, 0x0d
	)
	switch t.CDB.Opcode() {
	case formatUnit, sanitize, writeLong10, serviceActionOut16, scsi.OpWriteSame10, scsi.OpWriteSame16: // these need no data
		return true
	case scsi.OpVariableLength:
		return t.Write || t.CDB.Bytes()[serviceActionAt] == writeSame32
	case scsi.OpPersistentReserveOut, reserve10, release10, modeSelect6, modeSelect10, logSelect, maintenanceOut, verify10, verify12, verify16:
		return false
	}
	return t.Write
}
