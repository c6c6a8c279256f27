//go:build cgo

package rdmacore

import (
	"context"
	"errors"
	"fmt"
	"syscall"

	"github.com/iserctl/iserctl/internal/base/reap"
	"github.com/iserctl/iserctl/verbs"
	"github.com/iserctl/iserctl/verbs/rdmacore/internal/ibv"
)

func (c *conn) Establish(ctx context.Context, p verbs.Params) (verbs.Params, error) {
	peer := new(verbs.Params) // set before c.live is closed
	if err := c.startHandshake(p, peer, reap.From(ctx)); err != nil {
		c.Close(err)
		return verbs.Params{}, err
	}
	select {
	case <-c.live:
	case <-c.ctx.Done():
	case <-ctx.Done():
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.wasLive() {
		return *peer, nil
	}
	if ctx.Err() != nil {
		c.end(fmt.Errorf("no answer to the RDMA handshake: %w", context.Cause(ctx)))
	}
	return verbs.Params{}, c.refusal()
}

// startHandshake starts the goroutine that owns the ID until the end.
func (c *conn) startHandshake(p verbs.Params, peer *verbs.Params, group *reap.Group) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch err := c.refusal(); {
	case err != nil:
		return err
	case c.establishing:
		return errors.New("the connection is established already")
	case len(p.Private) > ibv.MaxPrivate:
		return fmt.Errorf("%d bytes of private data are more than the handshake's %d", len(p.Private), ibv.MaxPrivate)
	}
	c.establishing, c.group = true, group
	c.watchers.Go(func() {
		var err error
		if *peer, err = c.handshake(p); err != nil {
			c.Close(err)
		} else if c.goLive() {
			c.watchEvents()
		}
	})
	return nil
}

func (c *conn) handshake(p verbs.Params) (peer verbs.Params, err error) {
	ird, ord := min(p.IRD, c.caps.MaxIRD), min(p.ORD, c.caps.MaxORD)
	if c.request != nil {
		ord = min(ord, c.request.IRD)
	}
	ours := ibv.Params{ResponderResources: uint8(max(ird, 0)), InitiatorDepth: uint8(max(ord, 0)), Private: p.Private}
	if c.request != nil {
		return *c.request, c.accept(ours)
	}
	if ours, err = c.narrowed(ours, c.id.Connect); errors.Is(err, verbs.ErrNoDevice) {
		return peer, err
	} else if err != nil {
		return peer, unanswered(err)
	}
	switch e, err := c.id.Next(c.ctx); {
	case err != nil:
		return peer, err
	case e.Type == ibv.ConnectResponse:
		return peerParams(e.Params), c.id.Establish(c.qp)
	case e.Type == ibv.Established:
		return iwarpReplyParams(&c.device, e.Params, ours), nil
	default:
		return peer, refusal(&c.device, e)
	}
}

// narrowed connects or accepts by call, and returns the Params that went out. librdmacm
// takes a device's limit of 256 Reads for 0, and refuses to ask for more. iSER can do
// without Reads in one direction: only the accepting side issues any.
func (c *conn) narrowed(ours ibv.Params, call func(*ibv.QP, ibv.Params) error) (ibv.Params, error) {
	err := call(c.qp, ours)
	if !errors.Is(err, syscall.EINVAL) {
		return ours, err
	}
	needed, spare := &ours.ResponderResources, &ours.InitiatorDepth
	neededLimit, spareLimit := c.device.MaxIRD, c.device.MaxORD
	if c.request != nil {
		needed, spare, neededLimit, spareLimit = spare, needed, spareLimit, neededLimit
	}
	switch {
	case *needed > 0 && neededLimit%256 == 0:
		return ours, fmt.Errorf("%w can carry iSER here: %s reports %d RDMA Reads at once, which librdmacm keeps in 8 bits and takes for 0 (%w); "+
			"lower that limit in the driver or the firmware, or use iSCSI over TCP", verbs.ErrNoDevice, c.device.Name, neededLimit, err)
	case *spare > 0 && spareLimit%256 == 0:
		*spare = 0
		return ours, call(c.qp, ours)
	}
	return ours, err
}

func (c *conn) accept(ours ibv.Params) error {
	if err := c.qp.Start(c.id, &ours); err != nil {
		return err
	}
	if _, err := c.narrowed(ours, c.id.Accept); err != nil {
		return err
	}
	e, err := c.id.Next(c.ctx)
	if err == nil && e.Type != ibv.Established {
		return eventError(e)
	}
	return err
}

// goLive lets work start, unless the link has ended.
func (c *conn) goLive() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ended {
		return false
	}
	c.sending = true
	c.watchers.Go(func() { c.lose(fmt.Errorf("RDMA device %s: %w", c.device.Name, c.context.AwaitFailure(c.ctx))) })
	close(c.live)
	c.flush()
	return true
}

func (c *conn) watchEvents() {
	for {
		switch e, err := c.id.Next(c.ctx); {
		case err != nil:
			c.lose(err)
			return
		case e.Type == ibv.Disconnected, e.Type == ibv.Rejected, e.Type == ibv.DeviceRemoval, e.Type == ibv.AddrChange:
			c.lose(eventError(e)) // and go on, since a removal may follow a disconnect
		}
	}
}

func (c *conn) lose(cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.hangUp(cause)
}
