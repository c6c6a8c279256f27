package lun

import (
	"errors"
	"sync"
	"sync/atomic"
)

var errCacheLost = errors.New("writes that the target had acknowledged may be lost: it was powered on before they were flushed, or failed to store them")

// cache tracks whether the target holds writes of ours that are not durable yet.
// If it loses power with some, the next flush must fail: it cannot keep its promise.
type cache struct {
	written atomic.Uint64 // acknowledged writes without FUA
	losses  atomic.Uint64 // how often some were lost

	mu      sync.Mutex
	flushed uint64 // of those, how many are durable or written off
	lost    bool
}

// poweredOn records that the target's cache is gone, and reports whether it held writes.
func (c *cache) poweredOn() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	written := c.written.Load()
	if written == c.flushed {
		return false
	}
	c.flushed, c.lost = written, true
	c.losses.Add(1)
	return true
}

// failed records that the target could not store a write that it had acknowledged.
func (c *cache) failed() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lost = true
	c.losses.Add(1)
}

// synced records a flush that was sent when written stood at covers.
func (c *cache) synced(covers uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.flushed = max(c.flushed, covers)
}

func (c *cache) hasLoss() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.lost
}

// takeLoss reports a loss, once.
func (c *cache) takeLoss() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	lost := c.lost
	c.lost = false
	return lost
}

// clean reports whether a flush has nothing to do or to report.
func (c *cache) clean() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return !c.lost && c.written.Load() == c.flushed
}
