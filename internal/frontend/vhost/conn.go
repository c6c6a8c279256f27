package vhost

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The ends of a connection that are nobody's fault.
var (
	errHungUp   = errors.New("the front end has hung up")
	errShutdown = errors.New("the server is shutting down")
)

// longAgo is a deadline that wakes whoever waits.
var longAgo = time.Unix(1, 0)

// conn is one front end. The goroutine in run owns it, and changes what a queue
// uses only while that queue is stopped.
type conn struct {
	device *Device
	socket *net.UnixConn
	// ctx ends when the connection is lost. From then on the guest is told nothing.
	ctx  context.Context
	lose context.CancelCauseFunc

	session          Session
	features         uint64
	hasFeatures      bool
	protocolFeatures uint64
	memory           memory
	faults           atomic.Uint32 // in the covered regions of memory
	regionDue        time.Time     // see regionTime
	inflight         inflightRegion
	lostWrites       atomic.Bool   // as in the region's trailer
	cacheMode        atomic.Uint32 // likewise
	toldSize         atomic.Int64  // what the front end has last read in the configuration
	channel          channel
	rings            []vring
}

func newConn(d *Device, socket *net.UnixConn) *conn {
	c := &conn{device: d, socket: socket, rings: make([]vring, d.Queues)}
	c.ctx, c.lose = context.WithCancelCause(context.Background())
	context.AfterFunc(c.ctx, c.interrupt)
	return c
}

// interrupt makes run stop the queues and return.
func (c *conn) interrupt() { _ = c.socket.SetDeadline(longAgo) } // it may be closed already

// run serves the front end, and returns why that ended.
func (c *conn) run() error {
	c.session, c.memory.announce = c.device.Connect(), c.device.Announce
	var err error
	for err == nil {
		err = c.serveMessage()
	}
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded): // what is pending may still be completed
	case errors.Is(err, io.EOF), errors.Is(err, unix.ECONNRESET), errors.Is(err, unix.EPIPE):
		c.lose(errHungUp)
	default:
		c.lose(err)
	}
	c.stopAll()
	c.lose(errShutdown)
	if c.session.Close() {
		c.markLostWrites(1)
	}

	// QEMU gives up between these two messages, and says why only on its own standard error.
	if err = context.Cause(c.ctx); errors.Is(err, errHungUp) && c.hasFeatures && len(c.memory.regions) == 0 && c.protocolFeatures&protocolSlots == 0 {
		err = errNotShared
	}
	for i := range c.rings {
		c.rings[i].close()
	}
	c.channel.set(nil)
	c.inflight.unmap()
	c.memory.unmap()
	return err
}

// stopAll begins with the first queue, which may be a control queue that waits for the others.
func (c *conn) stopAll() {
	c.rings[0].stop()
	for i := range c.rings {
		if q := c.rings[i].queue.Load(); q != nil {
			q.cancel() // so none takes new chains while another drains
		}
	}
	for i := range c.rings {
		c.rings[i].stop()
	}
}

// paused makes a change that concerns every queue.
func (c *conn) paused(change func() error) error {
	c.stopAll()
	if err := change(); err != nil {
		return err
	}
	for i := len(c.rings) - 1; i >= 0; i-- { // a control queue comes first, and may ask about the others
		if err := c.startIfReady(i); err != nil {
			return err
		}
	}
	return nil
}

func (c *conn) isAlive() bool { return c.ctx.Err() == nil && !hasHungUp(c.socket) }

// hasHungUp looks past the messages that have not been read.
func hasHungUp(socket *net.UnixConn) (gone bool) {
	raw, err := socket.SyscallConn()
	if err == nil {
		err = raw.Control(func(fd uintptr) { gone = isReady(int(fd), unix.POLLRDHUP) })
	}
	return gone || err != nil
}

// isReady polls without waiting.
func isReady(fd int, event int16) bool {
	for {
		p, now := unix.PollFd{Fd: int32(fd), Events: event}, unix.Timespec{}
		if _, _, errno := unix.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&p)), 1, uintptr(unsafe.Pointer(&now)), 0, 0, 0); errno != unix.EINTR {
			return p.Revents&event != 0
		}
	}
}
