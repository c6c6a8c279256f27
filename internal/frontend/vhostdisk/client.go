package vhostdisk

import (
	"errors"
	"sync"
	"sync/atomic"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/internal/frontend/vhost"
)

// Client is the guest on one connection, as the Disk sees it. It owns the flushes of
// all the guest's queues, so that the guest hears of lost writes once and not on each.
type Client struct {
	disk    Disk
	logout  *Logout
	repeats int32
	answer  func(tag uint64, err error) (delivered bool)

	wrote       atomic.Bool
	missedFlush atomic.Bool
	// completing holds Close back, which may follow a flush's completion at once, until missedFlush is set.
	completing sync.RWMutex
	// failFlushes counts the flushes that are yet to fail for a loss that was reported.
	// Without a write in between they are repeats, whose success would hide the loss.
	failFlushes atomic.Int32
}

// Join makes a Client, whose driver may repeat a failed flush so many times by itself.
// answer ends the flush with that tag, and reports whether the guest can see that.
func Join(disk Disk, logout *Logout, repeats int32, answer func(tag uint64, err error) (delivered bool)) *Client {
	c := &Client{disk: disk, logout: logout, repeats: repeats, answer: answer}
	disk.Join(c)
	return c
}

// Close implements vhost.Session.
func (c *Client) Close() (lostWrites bool) {
	c.completing.Lock()
	how := block.Departure{Wrote: c.wrote.Load(), MissedFlush: c.missedFlush.Load()}
	c.completing.Unlock()
	if c.disk.Leave(c, how); !c.logout.ending.Load() || c.disk.Geometry().ReadOnly {
		return false
	}
	// The Disk's own last flush meets any other failure again.
	err := block.Do(c.disk, block.Request{Op: block.OpFlush})
	if lostWrites = errors.Is(err, block.ErrWritesLost); lostWrites {
		c.logout.loss.Store(&err)
	}
	return lostWrites
}

// NoteWrite comes before each request that changes blocks. It leaves the shared fields alone on the steady path.
func (c *Client) NoteWrite() {
	if !c.wrote.Load() {
		c.wrote.Store(true)
	}
	if c.failFlushes.Load() != 0 {
		c.failFlushes.Store(0)
	}
}

// Flush leads to one answer for tag, now or later. It may submit r to lane, and does not kick.
// It is for the goroutine that serves ring.
func (c *Client) Flush(ring *vhost.Queue, lane block.Queue, r *block.Request, tag uint64) {
	switch {
	case ring.LostWrites():
		if c.failFlushes.Store(c.repeats); c.answer(tag, block.ErrWritesLost) {
			ring.ForgetLostWrites()
		}
	case c.failFlushes.Load() > 0:
		c.failFlushes.Add(-1)
		c.answer(tag, block.ErrWritesLost)
	default:
		*r = block.Request{Op: block.OpFlush, Owner: c, Tag: tag}
		lane.Submit(r)
	}
}

// Complete takes back a flush.
func (c *Client) Complete(r *block.Request, err error) {
	if errors.Is(err, block.ErrWritesLost) {
		c.failFlushes.Store(c.repeats)
	}
	c.completing.RLock()
	defer c.completing.RUnlock()
	if !c.answer(r.Tag, err) && err != nil {
		c.missedFlush.Store(true)
	}
}

// BatchEnd implements block.Owner.
func (*Client) BatchEnd() {}
