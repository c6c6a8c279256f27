package store

import "errors"

// change is a write or a discard of blocks whose range is locked. With PI it takes
// these steps:
//
//  1. mark its regions in the dirty map, durably
//  2. record its tuples in the intent file
//  3. change the blocks
//  4. store the tuples
//  5. free the entry, and let the marks go after the next sync
//
// So wherever the process dies, each block's tuple is in one of two files, and
// wherever the machine does, each block that may lack its tuple is marked.
type change struct {
	intentEntry
	end  uint64
	slot int // in the range lock, or noSlot
}

// noSlot stands for the slot of a change that has neither an entry nor marks.
const noSlot = -1

// begin takes the first two steps. Unless it fails, finish must follow.
func (l *LUN) begin(c change) error {
	if err := l.makeWritable(); err != nil || l.tuples == nil {
		return err
	}
	if err := l.tuples.reserve(c.lba, c.tuples); err != nil {
		return err
	}
	if err := l.mark(c); err != nil {
		return err
	}
	err := l.intent.begin(c.slot, c.intentEntry)
	if err != nil {
		l.dirty.leave(c.slot, extent{c.lba, c.end})
	}
	return err
}

func (l *LUN) mark(c change) error {
	for {
		if err := l.dirty.enter(c.slot, extent{c.lba, c.end}); !errors.Is(err, errMapFull) {
			return err
		}
		if err := l.Sync(); err != nil {
			return err
		}
		if _, err := l.dirty.clearSynced(false); err != nil {
			return err
		}
	}
}

// finish takes the last two steps, now or when the disk allows it.
func (l *LUN) finish(c change) error {
	if l.tuples == nil {
		return nil
	}
	err := l.complete(c)
	if err != nil {
		l.pending.add(c)
	}
	return err
}

// complete may be repeated until it succeeds.
func (l *LUN) complete(c change) error {
	if err := l.tuples.write(c.lba, c.tuples); err != nil || c.slot == noSlot {
		return err
	}
	if err := l.intent.end(c.slot); err != nil {
		return err
	}
	l.dirty.leave(c.slot, extent{c.lba, c.end})
	return nil
}

// makeWritable does what a full or failing disk has held up, and has to come
// before the next change.
func (l *LUN) makeWritable() error {
	if l.syncs.moved.Load() {
		if err := l.Sync(); err != nil {
			return err
		}
	}
	if err := l.pending.drain(l); err != nil {
		return err
	}
	if err := l.start(); err != nil {
		return err
	}
	l.told.save()
	return l.forgetUnmapping()
}
