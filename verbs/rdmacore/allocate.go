//go:build cgo

package rdmacore

import (
	"fmt"

	"github.com/iserctl/iserctl/verbs/rdmacore/internal/ibv"
)

const (
	// spareReceives stand in for those that one poll takes out, so the peer finds a
	// receive even if the Handler answers before the batch is posted again.
	spareReceives = ibv.PollBatch
	// maxSendBuffers limits the Sends that are with the device. Each is there for one
	// round trip, and the others wait in memory that is not pinned.
	maxSendBuffers = 64
	cacheLine      = 64
	// queueEntryLen allows for the queues, which an adapter pins too.
	queueEntryLen = 512
)

// allocate makes all that the connection needs from the device, and posts the receives.
func (c *conn) allocate() (err error) {
	if err := c.reserveMemory(); err != nil {
		return err
	}
	if c.context, err = c.open(); err != nil {
		return err
	}
	if err := c.messages.pin(c); err != nil {
		return err
	}
	if c.mode != PerIO {
		if err := c.buffers.pin(c); err != nil {
			return err
		}
	}
	// After a failure every request completes, signalled or not.
	if c.cq, err = c.context.NewCQ(c.deviceEntries() + c.receives); err != nil {
		return err
	}
	if c.qp, err = c.context.NewQP(c.id, c.cq, c.cfg.SendQueue, c.receives); err != nil {
		return err
	}
	if err := c.makeRegions(); err != nil {
		return err
	}
	for i := range c.receives {
		c.gatherReceive(i)
	}
	if err := c.qp.PostReceives(); err != nil {
		return err
	}
	return c.startRegistrars()
}

func (c *conn) open() (*ibv.Context, error) {
	if c.mode == signatureKeys {
		return c.id.OpenForSignatures()
	}
	return c.id.Open()
}

// deviceEntries returns the length of the device's send queue.
func (c *conn) deviceEntries() int {
	if c.mode == signatureKeys {
		return c.cfg.SendQueue * ibv.SignatureEntries
	}
	return c.cfg.SendQueue
}

func (c *conn) reserveMemory() error {
	cfg := &c.cfg
	c.receives, c.sendBuffers = cfg.Receives+spareReceives, min(maxSendBuffers, cfg.SendQueue/4+1)
	c.receiveStride, c.sendStride = roundUp(cfg.ReceiveLen, cacheLine), roundUp(cfg.SendLen, cacheLine)
	messages := roundUp(c.receives*c.receiveStride+c.sendBuffers*c.sendStride, pageSize)
	buffers := cfg.Regions * roundUp(cfg.RegionLen, pageSize)
	need := messages + buffers + (c.deviceEntries()+c.receives)*queueEntryLen
	if c.mode == PerIO {
		need += cfg.Regions * pageSize // a buffer in the arena may start anywhere in a page
	}
	if err := c.locked.settle(need); err != nil {
		return err
	}

	access := ibv.LocalWrite
	switch c.mode {
	case Window:
		access |= ibv.BindWindows
	case Standing:
		access |= ibv.RemoteRead | ibv.RemoteWrite
	}
	c.messages.access, c.messages.local, c.buffers.access = ibv.LocalWrite, true, access
	if c.mode != Standing { // a key that never dies must not reach the caller's memory
		c.arena.mem, c.arena.access = cfg.Memory[:min(len(cfg.Memory), maxArenaMemory)], access
	}
	if err := c.messages.create(messages); err != nil {
		return err
	}
	return c.buffers.create(buffers)
}

func (c *conn) makeRegions() error {
	stride := roundUp(c.cfg.RegionLen, pageSize)
	for i := range c.cfg.Regions {
		r := &region{conn: c, index: i, buffer: c.buffers.mem[i*stride:][:c.cfg.RegionLen]}
		if err := r.makeKey(); err != nil {
			return fmt.Errorf("make key %d of %d: %w", i+1, c.cfg.Regions, err)
		}
		c.regions = append(c.regions, r)
	}
	return nil
}

func (c *conn) receiveBuffer(i int) []byte {
	return c.messages.mem[i*c.receiveStride:][:c.cfg.ReceiveLen]
}

// sendBuffer returns the memory of the connection's nth Send.
func (c *conn) sendBuffer(n uint64) []byte {
	return c.messages.mem[c.receives*c.receiveStride+int(n%uint64(c.sendBuffers))*c.sendStride:][:c.cfg.SendLen]
}

// releaseKeys takes the caller's memory away from the device, and the device
// away from the regions. Windows go before their memory and their queue pair,
// which rxe refuses to destroy while one is bound.
func (c *conn) releaseKeys() {
	c.registrars.stop()
	for _, r := range c.regions {
		r.(*region).release()
	}
	c.arena.unpin()
	c.withdrawAll()
}

// releaseRest frees all else. On iWARP it waits for a handshake that is under way.
func (c *conn) releaseRest() {
	if c.qp != nil {
		c.qp.Close()
	}
	if c.cq != nil {
		c.cq.Close()
	}
	c.buffers.destroy()
	c.messages.destroy()
	if c.context != nil {
		c.context.Close()
	}
	if c.wasLive() {
		c.release()
	} else {
		c.Reject()
	}
}
