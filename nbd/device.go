package nbd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"
)

// hangUpGrace is how long the driver gets to end a connection by itself. It logs
// an error when the server does it first.
const hangUpGrace = time.Second

// Device is a kernel device that a Server serves. Any goroutine but the Disk's
// own may call its methods.
type Device struct {
	node      node
	backendID string
	conn      *conn
	done      chan struct{}

	mu       sync.Mutex
	detached bool
}

// serveDevice serves a copy of our end of pair. The driver does no handshake,
// and gets no deadline: to drop it would only make things worse.
func (s *Server) serveDevice(pair *socketPair, backendID string) (*Device, error) {
	nc, err := net.FileConn(pair.ours)
	if err != nil {
		return nil, err
	}
	c, err := newConn(nc, s.disk)
	if err != nil {
		nc.Close()
		return nil, err
	}
	c.kernel = true
	d := &Device{backendID: backendID, conn: c, done: make(chan struct{})}
	if err := s.start(c, d.serve); err != nil {
		nc.Close()
		return nil, err
	}
	return d, nil
}

func (d *Device) serve() error {
	err := d.conn.transmit(func() { close(d.done) })
	if errors.Is(err, errFinished) {
		_ = d.conn.nc.SetReadDeadline(time.Now().Add(hangUpGrace))
		_, _ = io.Copy(io.Discard, d.conn.nc)
	}
	return err
}

// Path returns /dev/nbdX.
func (d *Device) Path() string { return d.node.path() }

// Done is closed when the device takes no more requests to this server: the
// kernel hung up, or Detach or Shutdown was called. The Disk may still have some.
func (d *Device) Done() <-chan struct{} { return d.done }

// Resize sets the device's size in bytes, after the Disk has grown. It waits for
// every pending request, and meanwhile the driver lets no process attach, take
// over or detach any device. So call it only while the Disk is answering.
func (d *Device) Resize(size int64) error {
	g := d.conn.disk.Geometry()
	var err error
	switch {
	case size <= 0 || size > g.Size || size%int64(g.BlockSize) != 0:
		err = fmt.Errorf("the disk has %d bytes in blocks of %d", g.Size, g.BlockSize)
	case d.conn.ctx.Err() != nil: // nobody would answer the pending requests
		err = ErrNoDevice
	default:
		err = withDriver(func(drv *driver) error { return drv.resize(int(d.node), d.backendID, size) })
	}
	if err == nil {
		err = d.node.await(size)
	}
	if err != nil {
		return fmt.Errorf("resize %s to %d bytes: %w", d.Path(), size, err)
	}
	return nil
}

// Detach disconnects the device, and fails its pending I/O. It does not flush
// (see [Claim]), and does not wait for the Disk. If the kernel has reported a
// disconnect, Detach leaves the device alone, because it may have a new user.
// It still works after Shutdown, so do not call it once a successor has taken over.
func (d *Device) Detach() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.detached {
		return nil
	}
	if !errors.Is(context.Cause(d.conn.ctx), errFinished) && d.node.shows(d.backendID) {
		// The driver's farewell queues behind writes, which may be waiting for the
		// memory of a Disk that has stalled.
		impatient := time.AfterFunc(hangUpGrace, func() { d.conn.cut(errFinished) })
		defer impatient.Stop()
		if err := Disconnect(d.Path()); err != nil {
			return err
		}
	}
	d.detached = true
	d.conn.cut(errFinished)
	<-d.done
	return nil
}
