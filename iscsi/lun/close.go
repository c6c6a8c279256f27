package lun

import (
	"context"
	"fmt"

	"github.com/iserctl/iserctl/nbd"
)

// Close refuses new requests, waits for the pending ones, flushes and logs out.
// When ctx ends it gives up: pending requests fail, and the connection is reset.
// Either way the Disk is closed. An error means that writes may not be durable.
//
// The arena is freed unless buffers are still on loan.
func (d *Disk) Close(ctx context.Context) error {
	d.closeOnce.Do(func() {
		d.closeErr = d.settleDown(ctx)
		close(d.stop)
		<-d.stopped
		d.queue.fail(nbd.ErrShutdown)
		_ = d.session.Logout(ctx) // the data is safe, or closeErr says why not
		<-d.queue.drain()
		d.state.Store(uint32(Closed))
		d.events.close()
		_ = d.arena.Close() // with buffers on loan, leaking is the safe choice
	})
	return d.closeErr
}

// settleDown waits for the pending requests, and makes all writes durable.
func (d *Disk) settleDown(ctx context.Context) error {
	select {
	case <-d.queue.drain():
	case <-ctx.Done():
		return fmt.Errorf("requests were still pending: %w", context.Cause(ctx))
	}
	if d.info.ReadOnly || d.State() != Running && d.cache.clean() {
		return nil
	}
	w := make(waiter, 1)
	d.queue.submit(&nbd.Request{Op: nbd.OpFlush, Owner: w}, nil, true)
	d.queue.kick()
	var err error
	select {
	case err = <-w:
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
	if err != nil {
		return fmt.Errorf("the last flush failed, so recent writes may be lost: %w", err)
	}
	return nil
}

// waiter owns one request, and has room for its result.
type waiter chan error

func (w waiter) Complete(_ *nbd.Request, err error) { w <- err }

func (waiter) BatchEnd() {}
