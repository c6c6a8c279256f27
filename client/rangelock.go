package client

import (
	"context"
	"slices"
	"sync"
)

// rangeLock orders the calls that touch the same blocks. Reads share them, and a
// change has them to itself. A claim waits only for older ones that overlap it, so
// none starves.
type rangeLock struct {
	mu     sync.Mutex
	claims []*claim // held or waiting, the oldest first
}

// claim is one use of a rangeLock.
type claim struct {
	off, end  int64 // bytes
	exclusive bool

	blockers int           // the older claims that conflict with it
	granted  chan struct{} // has room for one
}

func (c *claim) conflicts(other *claim) bool {
	return (c.exclusive || other.exclusive) && c.off < other.end && other.off < c.end
}

// lock waits for c's turn. After an error c is not held.
func (l *rangeLock) lock(ctx context.Context, c *claim) error {
	l.mu.Lock()
	c.blockers = 0
	for _, older := range l.claims {
		if c.conflicts(older) {
			c.blockers++
		}
	}
	l.claims = append(l.claims, c)
	free := c.blockers == 0
	l.mu.Unlock()
	if free {
		return nil
	}
	select {
	case <-c.granted:
		return nil
	case <-ctx.Done():
	}
	l.unlock(c)
	select {
	case <-c.granted: // its turn came while ctx ended, and c will be used again
	default:
	}
	return ended(ctx)
}

func (l *rangeLock) unlock(c *claim) {
	l.mu.Lock()
	defer l.mu.Unlock()
	i := slices.Index(l.claims, c)
	l.claims = slices.Delete(l.claims, i, i+1)
	for _, younger := range l.claims[i:] {
		if !c.conflicts(younger) {
			continue
		}
		if younger.blockers--; younger.blockers == 0 {
			younger.granted <- struct{}{}
		}
	}
}
