package lun

import (
	"cmp"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/iserctl/iserctl/block"
)

var errCacheLost = fmt.Errorf("%w: the target was powered on before they were flushed, or failed to store them", block.ErrWritesLost)

// cache tracks whether the target holds writes of ours that are not durable yet.
// If it loses power with some, each client's next flush must fail: it cannot keep
// its promise.
type cache struct {
	volatile atomic.Bool   // some probe found that an acknowledged write can be lost
	shown    atomic.Bool   // the LUN has said that its cache is on, or has carried out a flush
	written  tally         // acknowledged writes without FUA
	flushed  atomic.Uint64 // of those, how many are durable or written off; it changes under mu
	losses   atomic.Uint64 // how often some were lost
	// failedSyncs counts the flushes and writes with FUA that the storage has failed, with a loss or without.
	failedSyncs atomic.Uint64

	mu sync.Mutex
	// suspected says that a new session was told of a power-on, which may be a loss.
	suspected bool
	clients   map[block.Owner]*client
	others    client // the owners that have not joined
	joins     uint64
	// lost is a loss for whoever comes next: a client that joins, or the others.
	lost bool
	// A writer that has left may come back, and must then hear what happened. So
	// only a client that joined after it can clear lost, and tellAfter counts the others.
	tellAfter uint64
	// departed describes the last writer that left, with written and joins as they stood.
	departed struct{ written, joins uint64 }
}

// client is an owner that has joined.
type client struct {
	number  uint64 // from 1, in the order of joining
	unaware bool   // it has yet to hear of a loss
	told    bool   // a flush has failed for one, whose reply it may never get; none has succeeded since
}

func (c *cache) join(owner block.Owner) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.clients == nil {
		c.clients = map[block.Owner]*client{}
	}
	c.joins++
	c.clients[owner] = &client{number: c.joins, unaware: c.lost}
}

func (c *cache) leave(owner block.Owner, how block.Departure) {
	c.mu.Lock()
	defer c.mu.Unlock()
	who := c.clients[owner]
	delete(c.clients, owner)
	if who == nil {
		return
	}
	if how.Wrote {
		c.departed.written, c.departed.joins = c.written.Load(), c.joins
	}
	if how.Wrote && who.unaware || how.MissedFlush && who.told {
		c.lost, c.tellAfter, c.others.unaware = true, c.joins, true
	}
}

// wrote counts a write that the target has acknowledged on a queue.
func (c *cache) wrote(queue int, durable bool) {
	if !durable && c.volatile.Load() {
		c.written.add(queue)
	}
}

// setSuspected returns the value that it replaces.
func (c *cache) setSuspected(suspected bool) (was bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	was, c.suspected = c.suspected, suspected
	return was
}

// poweredOn records that the target's cache is gone, and reports whether it held writes.
func (c *cache) poweredOn() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	written := c.written.Load()
	if written == c.flushed.Load() {
		return false
	}
	c.lose()
	c.flushed.Store(written)
	return true
}

// failed records that the target could not store a write that it had acknowledged.
func (c *cache) failed() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lose()
}

func (c *cache) lose() {
	c.lost, c.others.unaware = true, true
	if c.departed.written > c.flushed.Load() {
		c.tellAfter = c.departed.joins
	}
	for _, who := range c.clients {
		who.unaware = true
	}
	c.losses.Add(1)
}

// synced records a flush that was sent when written stood at covers.
func (c *cache) synced(covers uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.flushed.Store(max(c.flushed.Load(), covers))
}

// hasLoss reports whether anyone has yet to hear of a loss.
func (c *cache) hasLoss() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, who := range c.clients {
		if who.unaware || who.told {
			return true
		}
	}
	return c.lost
}

// mayHaveLoss is hasLoss with a suspected one. A suspicion ends only after its loss
// is recorded, so it is looked at first.
func (c *cache) mayHaveLoss() bool {
	c.mu.Lock()
	suspected := c.suspected
	c.mu.Unlock()
	return suspected || c.hasLoss()
}

// takeLoss reports a loss to the owner of a flush, once, and whether that is news for hasLoss.
func (c *cache) takeLoss(owner block.Owner) (lost, news bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	who := &c.others
	if len(c.clients) > 0 { // a lone owner need not be comparable, and even an empty map would panic on it
		who = cmp.Or(c.clients[owner], who)
	}
	lost, news = who.unaware, who.unaware || who.told
	who.told, who.unaware = lost, false
	if lost && (c.tellAfter == 0 || who.number > c.tellAfter) {
		c.lost, c.tellAfter, c.others.unaware = false, 0, false
	}
	return lost, news
}

// dirty reports whether the target holds writes that no flush has covered.
func (c *cache) dirty() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.written.Load() != c.flushed.Load()
}

// covered reports whether the first so many writes are durable, or written off.
func (c *cache) covered(written uint64) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return written <= c.flushed.Load()
}

// clean reports whether a flush has nothing to do or to report.
func (c *cache) clean() bool { return !c.dirty() && !c.hasLoss() }
