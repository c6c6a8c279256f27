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
	started atomic.Uint64 // changes under mu

	mu  sync.Mutex
	err error // the first failure
}

// Sync makes every write that has returned durable. After one failure it always
// fails: the kernel may have dropped the pages, and would not say so twice.
func (l *LUN) Sync() error {
	s := &l.syncs
	before := s.started.Load()
	s.mu.Lock()
	defer s.mu.Unlock()
	// A sync that began after this call did has covered its writes already.
	if s.err == nil && s.started.Load() == before {
		s.started.Add(1)
		blocks := l.Blocks()
		s.err = l.syncFile(l.image, l.offset(blocks))
		if s.err == nil && l.tuples != nil {
			s.err = l.syncFile(l.tuples.file, tupleOffset(blocks))
		}
	}
	return s.err
}

// syncFile also checks the size, because truncation loses writes, and a store
// just past the end of a mapped file vanishes without a fault.
func (l *LUN) syncFile(f vfs.File, size int64) error {
	var has int64
	err := f.Sync()
	if err == nil {
		has, err = f.Size()
	}
	if err == nil && has < size {
		err = errTruncated
	}
	if err != nil {
		return fmt.Errorf("sync %s: %w (writes may be lost, so flushes fail until the target restarts)", f.Name(), err)
	}
	return nil
}
