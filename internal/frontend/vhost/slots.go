package vhost

import (
	"fmt"
	"slices"
)

// With CONFIGURE_MEM_SLOTS, the regions come and go one by one.
const (
	maxSlots       = 256
	slotPayloadLen = 8 + regionLen // behind padding
)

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
		for i := range c.rings {
			c.rings[i].displaced = c.rings[i].kick != nil
		}
		return nil
	})
}
