package store

import (
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/iserctl/iserctl/internal/target/vfs"
)

// syncer runs one sync at a time. Linux reports a writeback error to only one of
// the callers on a descriptor, so a second sync beside a failing one would pass.
type syncer struct {
	// These change under mu.
	started atomic.Uint64
	moved   atomic.Bool // misplaced is set
	broken  atomic.Bool // failed is set

	mu        sync.Mutex
	failed    error // the first failure
	misplaced error // what the last sync found under the files' names
}

// Sync makes every write that has returned durable. After one failure it always
// fails: the kernel may have dropped the pages, and would not say so twice. It
// also fails for as long as the next Open would not find the same files.
func (l *LUN) Sync() error {
	s := &l.syncs
	before := s.started.Load()
	s.mu.Lock()
	defer s.mu.Unlock()
	// A sync that began after this call did has covered its writes already.
	if s.failed == nil && s.started.Load() == before {
		s.started.Add(1)
		s.misplaced = nil
		s.failed = l.syncFiles()
		s.moved.Store(s.misplaced != nil)
		s.broken.Store(s.failed != nil)
	}
	if s.failed != nil {
		// If the disk refuses this too, the next Sync tries again.
		_ = l.serving.save(serving{Open: true, Lost: true, Failed: true, Size: l.offset(l.Blocks())})
		return s.failed
	}
	return s.misplaced
}

func (l *LUN) syncFiles() error {
	blocks := l.Blocks()
	if l.path != l.image.Name() { // never so for a device, whose name does not matter
		if now, _ := l.fs.Resolve(l.path); now != l.image.Name() {
			l.syncs.misplaced = errMisplaced(l.path, vfs.ErrMoved)
		}
	}
	if l.tuples == nil {
		return l.syncFile(l.image, l.offset(blocks))
	}
	_ = l.pending.drain(l) // they are of commands that failed, so no flush is waiting for them
	l.dirty.beginSync()
	if err := l.syncFile(l.image, l.offset(blocks)); err != nil {
		return err
	}
	if err := l.syncFile(l.tuples.file, tupleOffset(blocks)); err != nil {
		return err
	}
	if f := l.tuples.zeroed.opened(); f != nil {
		if err := l.syncFile(f, 0); err != nil {
			return err
		}
	}
	l.dirty.endSync()
	return nil
}

// syncFile also checks the size, because truncation loses writes, and a store
// just past the end of a mapped file vanishes without a fault.
func (l *LUN) syncFile(f vfs.File, size int64) error {
	err := f.Sync()
	if err == nil {
		switch has, lookup := f.SizeByName(); {
		case lookup != nil:
			l.syncs.misplaced = errMisplaced(f.Name(), lookup)
		case has < size:
			err = errTruncated
		}
	}
	if err != nil {
		return fmt.Errorf("sync %s: %w (writes may be lost, so flushes fail until the target restarts)", f.Name(), err)
	}
	return nil
}

func errMisplaced(path string, why error) error {
	return fmt.Errorf("%s: %w while it was served, so its writes would be gone at the next start; "+
		"put it back, or if it is deleted copy the LUN out through an initiator before the target stops", path, why)
}
