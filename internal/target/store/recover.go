package store

import (
	"bytes"
	"errors"
	"io/fs"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/internal/target/vfs"
	"github.com/iserctl/iserctl/pi"
)

// recover gives back their tuples to the blocks that a kill or a loss of the cache
// has parted from them. It can be interrupted and run again, and start makes the
// outcome durable.
func (l *LUN) recover(logf, warnf func(string, ...any)) error {
	marked, err := l.loadMarks()
	if err != nil {
		return err
	}
	var entries []intentEntry
	if l.tuples != nil {
		if entries, err = readIntent(l.fs, l.base+intentSuffix, l.Blocks()); err != nil {
			return err
		}
	}
	if l.tuples != nil && l.device != nil {
		if err := l.checkDevice(marked, entries, warnf); err != nil {
			return err
		}
	}
	if l.lastRun.replaced && l.tuples != nil {
		warnf("the image is another file than at the last start, so blocks that differ fail their check; "+
			"if its data is right, stop the target and remove %s%s and %[1]s%[3]s", l.base, tuplesSuffix, metaSuffix)
	}
	if len(marked) > 0 && !l.lastRun.powerLost {
		logf("writing the marked regions again, because a sync failed: %d", len(marked))
		if err := l.rewrite(marked); err != nil {
			warnf("blocks that were being written then may fail their check: %v", err)
		}
	}
	if l.lastRun.cacheLost {
		if err := l.evict(); err != nil {
			return err
		}
	}
	if l.tuples == nil {
		return nil
	}
	if marked != nil { // an entry of a clean region is stale, and could hide damage there
		entries = slices.DeleteFunc(entries, func(r intentEntry) bool { return !slices.ContainsFunc(marked, r.extent().overlaps) })
	}
	for _, r := range entries {
		if err := l.replay(r); err != nil {
			return err
		}
	}
	if err := l.settleUnmapping(); err != nil {
		return err
	}
	if l.repaired > 0 {
		logf("settled %d blocks of writes that were interrupted", l.repaired)
	}
	if len(marked) == 0 || !l.lastRun.powerLost {
		return nil
	}
	return l.reguardAll(marked, logf)
}

// replay settles an entry. It passes over blocks that cannot be read, so that a bad
// sector costs no more than it does in a plain file.
func (l *LUN) replay(r intentEntry) error {
	tuples, n, err := l.settle(r)
	if errors.Is(err, unix.EIO) {
		err = nil
		for i := 0; len(r.tuples) > pi.TupleLen && i*pi.TupleLen < len(r.tuples) && err == nil; i++ {
			err = l.replay(intentEntry{r.lba + uint64(i), r.tuples[i*pi.TupleLen:][:pi.TupleLen], r.zeros})
		}
	}
	if err != nil || n == 0 {
		return err
	}
	l.repaired += n
	return l.repair(r.lba, tuples)
}

// loadMarks returns the regions in which the cache may have been lost. It returns nil
// if it was not, or if the LUN has no map.
func (l *LUN) loadMarks() ([]extent, error) {
	if l.tuples == nil {
		return nil, nil
	}
	b, err := l.dirty.load(l.fs, l.base+dirtySuffix)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil || !l.lastRun.cacheLost {
		return nil, err
	}
	return append([]extent{}, parseDirty(b, l.Blocks(), l.blockSize)...), nil
}

// evict makes reads show what the disk holds. After a failed sync the cache still
// has the pages that did not get there.
func (l *LUN) evict() error {
	files := []vfs.File{l.image}
	if l.tuples != nil {
		files = append(files, l.tuples.file)
		if f := l.tuples.zeroed.opened(); f != nil {
			files = append(files, f)
		}
	}
	for _, f := range files {
		_ = f.Sync() // what it loses is part of the same loss
		if err := f.Evict(); err != nil {
			return fileError("drop the cache of", f, err)
		}
	}
	return nil
}

// repair stores tuples, or on a full disk leaves them pending.
func (l *LUN) repair(lba uint64, tuples []byte) error {
	if err := l.storeWithoutEntry(lba, tuples); !noSpace(err) || l.pending.full() {
		return err
	}
	return nil
}

// settle returns for each block of r the tuple, stored or intended, that fits it
// better, and how many are the intended ones.
func (l *LUN) settle(r intentEntry) (tuples []byte, replaced int, err error) {
	all, tuples := make([]byte, len(r.tuples)/pi.TupleLen*l.blockSize), make([]byte, len(r.tuples))
	if err := l.read(r.lba, all, tuples); err != nil {
		return nil, 0, err
	}
	for i := range len(tuples) / pi.TupleLen {
		lba, data := r.lba+uint64(i), all[i*l.blockSize:][:l.blockSize]
		intended, stored := r.tuples[i*pi.TupleLen:][:pi.TupleLen], tuples[i*pi.TupleLen:][:pi.TupleLen]
		// The tuple of an unmapped block fits any data, and would hide old damage.
		untouched := r.zeros && !bytes.Equal(data, allZeros[:len(data)])
		if !untouched && l.fit(lba, data, intended) > l.fit(lba, data, stored) {
			copy(stored, intended)
			replaced++
		}
	}
	return tuples, replaced, nil
}

// fit ranks a tuple for a block: 2 if it proves the data, 1 if it only turns the
// checks off, 0 if it fails. So a fresh block that got its data gets protection
// too, and no tuple is made up for data that fits neither.
func (l *LUN) fit(lba uint64, data, tuple []byte) int {
	p := pi.Params{Type: l.piType, BlockSize: l.blockSize, RefTag: uint32(lba), Check: pi.FieldGuard}
	if l.piType == pi.Type1 {
		p.Check |= pi.FieldRefTag
	}
	r := pi.Verify(p, data, tuple)
	return 2*r.Verified + r.Escaped
}
