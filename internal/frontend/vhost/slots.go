package vhost

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
)

// With CONFIGURE_MEM_SLOTS, the regions come and go one by one.
const (
	maxSlots       = 256
	slotPayloadLen = 8 + regionLen // behind padding
)

// regionTime is how long after a removal a chain that points outside the memory stays in
// its ring. QEMU changes a region by removing it and adding another, while the guest runs.
var regionTime = 5 * time.Second

func (c *conn) getMaxSlots(_, reply *message) error {
	reply.payload = le.AppendUint64(nil, maxSlots)
	return nil
}

func (c *conn) addSlot(m, _ *message) error {
	if len(c.memory.regions) == maxSlots {
		return fmt.Errorf("the memory has %d regions already", maxSlots)
	}
	return c.paused(func() error {
		if err := c.memory.add(m.payload[8:], m.fds[0], &c.faults); err != nil {
			return err
		}
		if c.memory.isPrivateTo(c.socket) {
			return errNotShared
		}
		return nil
	})
}

// removeSlot ignores the descriptor that some front ends send, as the specification allows.
func (c *conn) removeSlot(m, _ *message) error {
	guest, size := le.Uint64(m.payload[8:]), le.Uint64(m.payload[16:])
	i := slices.IndexFunc(c.memory.regions, func(r region) bool { return r.guest == guest && uint64(len(r.bytes)) == size })
	if i < 0 {
		return fmt.Errorf("the memory has no region of %d bytes at %#x", size, guest)
	}
	return c.paused(func() error {
		c.memory.remove(i)
		c.regionDue = time.Now().Add(regionTime)
		for i := range c.rings {
			c.rings[i].displaced = c.rings[i].kick != nil
		}
		return nil
	})
}

// lacksRegion reports whether a chain, whose walk has ended with err, should wait for the next region.
func (q *Queue) lacksRegion(c *Chain, err error) bool {
	return (err == nil && c.Outside || errors.Is(err, errTableOutside)) && time.Now().Before(q.conn.regionDue)
}

// awaitRegion returns when no region is due any more. A new one stops the queue before that.
func (q *Queue) awaitRegion() {
	ctx, cancel := context.WithDeadline(q.ctx, q.conn.regionDue)
	defer cancel()
	<-ctx.Done()
	q.putOff = false
}
