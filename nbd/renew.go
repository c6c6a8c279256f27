package nbd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"
)

// The life of a device is a row of sockets:
//
//  1. A socket is served until it ends, or until watch finds a reason to end it.
//  2. The Disk finishes what came on it. If that takes long, the driver gets a plug.
//  3. If the device is still ours, it gets a new socket. The driver repeats what
//     was not answered, when the timer of each request fires.
//
// Nothing is read from a socket before the Disk has finished with the last one,
// so an old write never lands after a newer one.

const (
	// settleTime is what the driver gets to stop reading a socket that has ended.
	settleTime = 100 * time.Millisecond
	// otherServerTimeout is how long the driver may drop our sockets before that means
	// that it has another server's.
	otherServerTimeout = 10 * time.Second
)

// serve runs on the device's own goroutine, and returns once every buffer is back
// with the Disk. The driver does no handshake, and may take as long as it likes.
func (d *Device) serve() error {
	c, out := d.conn.Load(), d.out
	defer out.join()()
	for meter := new(stallMeter); ; {
		stopped, drained := make(chan struct{}), make(chan struct{})
		go func(c *conn) {
			defer close(drained)
			_ = c.transmit(out, func() { close(stopped) }) // c.ctx has the reason
		}(c)
		d.watch(c, out, meter)
		<-stopped

		reason := context.Cause(c.ctx)
		broke := !errors.Is(reason, errDiskStalled) && !errors.Is(reason, errScheduler) && d.ctx.Err() == nil
		next, err := d.renew(c, drained)
		if err != nil {
			d.cancel(err)
			close(d.done)
			if <-drained; broke {
				out.doubtLastFlush()
			}
			d.hangUp(c)
			return context.Cause(d.ctx)
		}
		if broke {
			out.doubtLastFlush()
			reason = fmt.Errorf("the socket ended without a disconnect (the kernel's log may say why): %w", reason)
		}
		c.close()
		c = next
		if d.conn.Store(c); d.ctx.Err() != nil { // that went to the old socket
			c.stop(context.Cause(d.ctx))
		} else if d.server.OnRenew != nil {
			d.server.OnRenew(reason)
		}
	}
}

// renew returns the socket that follows c, which has stopped, or why there is none.
func (d *Device) renew(c *conn, drained <-chan struct{}) (*conn, error) {
	if reason := context.Cause(c.ctx); errors.Is(reason, errFinished) {
		return nil, reason
	}
	select {
	case <-d.attached:
	case <-d.ctx.Done():
	}
	var next *conn
	err := d.quiesce(c, drained)
	if err == nil {
		err = d.retryTransient(func() error {
			pair, err := d.offer(func(p *socketPair) error { return p.growSendBuffer(d.node.hasScheduler()) })
			if err != nil {
				return err
			}
			defer pair.close()
			next, err = pair.open(d.server)
			return err
		})
	}
	if errors.Is(err, ErrNoDevice) { // the driver's NBD_CMD_DISC was lost
		err = errFinished
	}
	return next, err
}

// quiesce ends c, and returns nil once the Disk and the driver have finished with it.
func (d *Device) quiesce(c *conn, drained <-chan struct{}) error {
	select {
	case <-drained:
	case <-time.After(settleTime):
	}
	if d.ctx.Err() != nil {
		return context.Cause(d.ctx)
	}
	c.sock.Cut()
	c.awaitQuiet()
	for {
		select {
		case <-drained:
			return nil
		default:
		}
		if err := d.plugUntil(drained); err != nil {
			return err
		}
	}
}

// offer gives the driver a new socket, which prepare has seen, if the device is still ours.
func (d *Device) offer(prepare func(*socketPair) error) (pair *socketPair, err error) {
	if err := d.confirm(); err != nil {
		return nil, err
	}
	err = withDriver(func(drv *driver) error {
		pair, err = offerSocket(drv, d.node, &d.opts, prepare)
		return err
	})
	if err != nil {
		return nil, err
	}
	if now, err := d.node.generation(); err == nil && now.cleared(d.generation) { // just now, and the socket has revived it
		pair.close()
		if now.sameConfig(d.generation) {
			_ = d.node.disconnect() // or else its I/O fails after the dead-connection timeout
		}
		return nil, ErrNoDevice
	}
	return pair, nil
}

// retryTransient repeats f while it fails for want of memory or descriptors, or the like.
func (d *Device) retryTransient(f func() error) error {
	for began := time.Now(); ; {
		switch err := f(); {
		case err == nil, errors.Is(err, ErrNoDevice), errors.Is(err, ErrPermission):
			return err
		case errors.Is(err, ErrBusy) && time.Since(began) > otherServerTimeout:
			return fmt.Errorf("%s lost its socket, and has another server now: %w", d.Path(), err)
		case !d.pause(settleTime):
			return context.Cause(d.ctx)
		}
	}
}

// hangUp follows the last reply on the last socket.
func (d *Device) hangUp(c *conn) {
	if errors.Is(context.Cause(d.ctx), errFinished) {
		_ = c.nc.SetReadDeadline(time.Now().Add(hangUpGrace))
		_, _ = io.Copy(io.Discard, c.nc)
		return
	}
	c.sock.Cut()
	c.awaitQuiet() // a successor may be quick
}
