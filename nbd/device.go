package nbd

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
)

// hangUpGrace is how long the driver gets to end a connection by itself. It logs
// an error when the server does it first.
const hangUpGrace = time.Second

// Device is a kernel device that a Server serves. Any goroutine but the Disk's
// own may call its methods.
//
// It outlives its socket. If that ends without a disconnect, the Device lets the
// Disk finish the requests that it has, and gives the kernel a new one.
type Device struct {
	server *Server
	opts   DeviceOptions

	// These are set before attached is closed.
	node       node
	generation generation
	scheduler  string // for the device's next user
	attached   chan struct{}

	*lifetime
	out  *replier // one for all sockets: to the Disk, the kernel stays one client
	conn atomic.Pointer[conn]
	done chan struct{}
	// resizing is held while the socket must stay: the driver takes no other until a resize has ended.
	resizing sync.Mutex

	mu       sync.Mutex
	detached bool
}

// lifetime stands apart so that Device stays comparable.
type lifetime struct {
	ctx    context.Context // ends, with the reason, when the socket is the last
	cancel context.CancelCauseFunc
}

// serveDevice serves a copy of our end of pair. The caller goes on with begin, or with cut.
func (s *Server) serveDevice(pair *socketPair, opts *DeviceOptions) (*Device, error) {
	c, err := pair.open(s)
	if err != nil {
		return nil, err
	}
	d := &Device{server: s, opts: *opts, scheduler: defaultScheduler, attached: make(chan struct{}), done: make(chan struct{})}
	d.lifetime = new(lifetime)
	d.ctx, d.cancel = context.WithCancelCause(context.Background())
	d.conn.Store(c)
	d.out = newReplier(c)
	if err := s.start(d, d.serve); err != nil {
		c.nc.Close()
		return nil, err
	}
	return d, nil
}

// begin says which device took the socket.
func (d *Device) begin(n node) (err error) {
	d.node = n
	if d.generation, err = n.generation(); err == nil {
		close(d.attached)
	}
	return err
}

func (d *Device) stop(reason error) {
	d.cancel(reason)
	d.conn.Load().stop(reason)
}

func (d *Device) cut(reason error) {
	d.cancel(reason)
	d.conn.Load().cut(reason)
}

func (d *Device) close() { d.conn.Load().close() }

// Path returns /dev/nbdX.
func (d *Device) Path() string { return d.node.path() }

// Done is closed when the device takes no more requests to this server: it was
// disconnected, or Detach or Shutdown was called. The Disk may still have some.
func (d *Device) Done() <-chan struct{} { return d.done }

// OwesFlushError reports, after Shutdown, that a flush has failed whose reply was
// lost with a socket. The kernel will repeat that flush, and the successor has to fail it.
func (d *Device) OwesFlushError() bool { return d.out.owesFlushError() }

// Resize sets the device's size in bytes, after the Disk has grown. It waits for
// every pending request, and meanwhile the driver lets no process attach, take
// over or detach any device. So call it only while the Disk is answering.
func (d *Device) Resize(size int64) error {
	g := d.server.disk.Geometry()
	var err error
	if size <= 0 || size > g.Size || size%int64(g.BlockSize) != 0 {
		err = fmt.Errorf("the disk has %d bytes in blocks of %d", g.Size, g.BlockSize)
	} else {
		err = d.resize(size)
	}
	if err == nil {
		err = d.node.await(size)
	}
	if err != nil {
		return fmt.Errorf("resize %s to %d bytes: %w", d.Path(), size, err)
	}
	return nil
}

func (d *Device) resize(size int64) error {
	d.resizing.Lock()
	defer d.resizing.Unlock()
	for d.conn.Load().ctx.Err() != nil { // nobody would answer the pending requests
		if !d.pause(settleTime) {
			return ErrNoDevice
		}
	}
	return withDriver(func(drv *driver) error { return drv.resize(int(d.node), d.opts.BackendID, size) })
}

// pause returns false as soon as the device has had its last socket.
func (d *Device) pause(length time.Duration) bool {
	select {
	case <-d.ctx.Done():
		return false
	case <-time.After(length):
		return true
	}
}

// Detach disconnects the device, fails its pending I/O, and puts its scheduler and
// timer back. It does not flush (see [Claim]), and does not wait for the Disk. It
// disconnects no device that was disconnected already, and so may have a new user.
// It still works after Shutdown, so do not call it once a successor has taken over.
func (d *Device) Detach() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.detached || errors.Is(context.Cause(d.ctx), ErrBusy) {
		return nil
	}
	now, err := d.node.generation()
	if err != nil {
		return fmt.Errorf("detach %s: %w", d.Path(), err)
	}
	if !d.disconnected() && now.sameConfig(d.generation) {
		// The driver's NBD_CMD_DISC queues behind writes, which may be waiting for the
		// memory of a Disk that has stalled.
		impatient := time.AfterFunc(hangUpGrace, func() { d.cut(errFinished) })
		defer impatient.Stop()
		if err := d.node.disconnect(); err != nil {
			return err
		}
	}
	d.detached = true
	d.cut(errFinished)
	<-d.done
	d.node.untune(d.generation, d.scheduler)
	return nil
}

func (d *Device) disconnected() bool {
	return errors.Is(context.Cause(d.ctx), errFinished) || errors.Is(context.Cause(d.conn.Load().ctx), errFinished)
}
