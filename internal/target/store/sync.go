package store

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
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
		s.err = l.syncFile(l.image, l.fd, l.offset(blocks))
		if s.err == nil && l.tuples != nil {
			s.err = l.syncFile(l.tuples.file, l.tuples.fd, tupleOffset(blocks))
		}
	}
	return s.err
}

// syncFile also checks the size, because truncation loses writes, and a store
// just past the end of a mapped file vanishes without a fault.
func (l *LUN) syncFile(f *os.File, fd int, size int64) error {
	err := l.fdatasync(fd)
	for errors.Is(err, unix.EINTR) {
		err = l.fdatasync(fd)
	}
	var st unix.Stat_t
	if err == nil {
		err = unix.Fstat(fd, &st)
	}
	if err == nil && st.Size < size {
		err = errTruncated
	}
	if err != nil {
		return fmt.Errorf("sync %s: %w (writes may be lost, so flushes fail until the target restarts)", f.Name(), err)
	}
	return nil
}
