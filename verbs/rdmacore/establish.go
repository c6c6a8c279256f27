//go:build cgo

package rdmacore

import (
	"context"
	"errors"
	"fmt"

	"github.com/iserctl/iserctl/verbs"
	"github.com/iserctl/iserctl/verbs/rdmacore/internal/ibv"
)

func (c *conn) Establish(ctx context.Context, p verbs.Params) (verbs.Params, error) {
	peer := new(verbs.Params) // set before c.live is closed
	if err := c.startHandshake(p, peer); err != nil {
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
func (c *conn) startHandshake(p verbs.Params, peer *verbs.Params) error {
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
	c.establishing = true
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
	if err := c.id.Connect(c.qp, ours); err != nil {
		return peer, unanswered(err)
	}
	switch e, err := c.id.Next(c.ctx); {
	case err != nil:
		return peer, err
	case e.Type == ibv.ConnectResponse:
		return peerParams(e.Params), c.id.Establish(c.qp)
	case e.Type == ibv.Established:
		// This is iWARP, where the event has our own limits, as they were agreed.
		peer = peerParams(e.Params)
		peer.IRD, peer.ORD = peer.ORD, peer.IRD
		return peer, nil
	default:
		return peer, refusal(e)
	}
}

func (c *conn) accept(ours ibv.Params) error {
	if err := c.id.Accept(c.qp, ours); err != nil {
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
