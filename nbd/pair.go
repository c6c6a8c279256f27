package nbd

import (
	"errors"
	"fmt"
	"math"
	"net"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// maxSocketBuffer is the largest buffer that a socket can have. Its space is used only as it fills.
const maxSocketBuffer = math.MaxInt32 / 2

// socketPair joins the server to the driver. Both ends are close-on-exec.
type socketPair struct {
	ours, theirs *os.File
	largeBuffer  bool // the driver never has to wait in a send
}

func newSocketPair() (*socketPair, error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socketpair", err)
	}
	p := &socketPair{ours: os.NewFile(uintptr(fds[0]), "nbd server"), theirs: os.NewFile(uintptr(fds[1]), "nbd driver")}

	// Our end has to take every reply without the driver reading any. When a
	// request's timer fires, the driver can hold back that reply until the write
	// that it is sending has gone out. The write may be waiting for the Disk's
	// memory, which later replies hold.
	err = unix.SetsockoptInt(fds[0], unix.SOL_SOCKET, unix.SO_SNDBUFFORCE, maxSocketBuffer)
	if err == nil {
		err = unix.SetsockoptInt(fds[1], unix.SOL_SOCKET, unix.SO_SNDBUFFORCE, socketBuffer)
	}
	if err != nil {
		p.close()
		if errors.Is(err, unix.EPERM) {
			return nil, ErrPermission
		}
		return nil, fmt.Errorf("size the device's socket: %w", err)
	}
	return p, nil
}

// hungUp reports whether nobody holds the driver's end any more.
func (p *socketPair) hungUp() bool {
	ours := []unix.PollFd{{Fd: int32(p.ours.Fd())}}
	for {
		if _, err := unix.Poll(ours, 0); !errors.Is(err, unix.EINTR) {
			return ours[0].Revents&unix.POLLHUP != 0
		}
	}
}

// growSendBuffer lets the driver's end take every write, if that is needed. No signal
// can then interrupt a send; see [node.tune].
func (p *socketPair) growSendBuffer(needed bool) error {
	if p.largeBuffer = needed; !needed {
		return nil
	}
	return os.NewSyscallError("setsockopt", unix.SetsockoptInt(int(p.theirs.Fd()), unix.SOL_SOCKET, unix.SO_SNDBUFFORCE, maxSocketBuffer))
}

// open returns a connection on a copy of our end.
func (p *socketPair) open(s *Server) (*conn, error) {
	nc, err := net.FileConn(p.ours)
	if err != nil {
		return nil, err
	}
	c, err := s.newConn(nc)
	if err != nil {
		nc.Close()
		return nil, err
	}
	c.kernel, c.largeBuffer = true, p.largeBuffer
	return c, nil
}

// awaitQuiet follows the end of a device's socket, and returns once the driver has
// stopped reading the replies in it. It takes a new socket before that if a send
// has failed, and would look there for the rest of a read.
func (c *conn) awaitQuiet() {
	for before := -1; ; time.Sleep(settleTime) {
		unread := c.sock.Unread()
		if unread == before {
			return
		}
		before = unread
	}
}

// close drops these descriptors. The driver and the server keep their own.
func (p *socketPair) close() {
	p.ours.Close()
	p.theirs.Close()
}
