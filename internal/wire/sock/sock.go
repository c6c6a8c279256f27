// Package sock moves batches through a stream socket with few system calls and
// no allocation: scattered reads that skip the read which would only fail, and
// gathered writes that may be tried without waiting.
package sock

import (
	"fmt"
	"net"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Conn is a second handle on a net.Conn, which keeps its deadlines and its
// Close. One goroutine may receive while one other writes.
type Conn struct {
	raw   syscall.RawConn
	local bool // a Unix socket
	out   writer
}

// New wraps c, which must be a stream socket of the operating system.
func New(c net.Conn) (*Conn, error) {
	sc, ok := c.(syscall.Conn)
	if !ok {
		return nil, fmt.Errorf("%T is not a socket of the operating system", c)
	}
	raw, err := sc.SyscallConn()
	if err != nil {
		return nil, err
	}
	conn := Wrap(raw, c.RemoteAddr())
	_, conn.local = c.(*net.UnixConn)
	return conn, nil
}

// Wrap is New for a caller that has the socket's raw handle, and its peer's address.
func Wrap(raw syscall.RawConn, peer net.Addr) *Conn {
	conn := &Conn{raw: raw}
	conn.out.bind(raw)
	if tcp, ok := peer.(*net.TCPAddr); ok && tcp.IP.IsLoopback() {
		// Loopback has no congestion, and BBR would pace it with a timer for each packet.
		// Every kernel has Reno, and if it says no, the default works too.
		_ = conn.control("setsockopt", func(fd int) error {
			return unix.SetsockoptString(fd, unix.IPPROTO_TCP, unix.TCP_CONGESTION, "reno")
		})
	}
	return conn
}

// SetBuffers asks for send and receive buffers of n bytes. The kernel grants at
// most net.core.wmem_max and rmem_max, and stops tuning a TCP socket's itself.
func (c *Conn) SetBuffers(n int) error {
	return c.control("setsockopt", func(fd int) error {
		if err := unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_SNDBUF, n); err != nil {
			return err
		}
		return unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, n)
	})
}

// Cut ends both directions: waiting calls wake up, and every later write fails.
// Unlike Close it does not wait for those calls, so any goroutine may use it,
// a Receiver included. The socket must still be closed.
func (c *Conn) Cut() {
	// This fails only on a socket that is closed or reset already.
	_ = c.control("shutdown", func(fd int) error { return unix.Shutdown(fd, unix.SHUT_RDWR) })
}

// Unread returns how much of the send buffer is in use, which on a Unix socket
// falls as the peer reads. It is 0 once the socket is closed.
func (c *Conn) Unread() (n int) {
	_ = c.raw.Control(func(fd uintptr) { n, _ = unix.IoctlGetInt(int(fd), unix.SIOCOUTQ) })
	return n
}

func (c *Conn) control(name string, f func(fd int) error) error {
	var err error
	if closed := c.raw.Control(func(fd uintptr) { err = f(int(fd)) }); closed != nil {
		return closed
	}
	return os.NewSyscallError(name, err)
}

func appendIovec(iov []unix.Iovec, b []byte) []unix.Iovec {
	if len(b) == 0 {
		return iov
	}
	v := unix.Iovec{Base: &b[0]}
	v.SetLen(len(b))
	return append(iov, v)
}

// A direction has two system calls. The one for a single buffer is the quicker.
type direction struct{ single, vectored uintptr }

var (
	sending   = direction{unix.SYS_SENDTO, unix.SYS_SENDMSG}
	receiving = direction{unix.SYS_RECVFROM, unix.SYS_RECVMSG}
)

// transfer never waits for the peer, so the scheduler is not told: it would wake its
// monitor thread, and hand this thread's work to another one in the middle of a long copy.
func transfer(d direction, fd uintptr, iov []unix.Iovec, flags uintptr) (int, syscall.Errno) {
	if d == sending {
		raceRelease()
	}
	for {
		switch n, errno := d.call(fd, iov, flags|unix.MSG_DONTWAIT); errno {
		case 0:
			if d == receiving {
				raceAcquire()
			}
			raceAccess(iov, int(n), d == receiving)
			return int(n), 0
		case unix.EINTR:
		default:
			return 0, errno
		}
	}
}

func (d direction) call(fd uintptr, iov []unix.Iovec, flags uintptr) (n uintptr, errno syscall.Errno) {
	if len(iov) == 1 {
		n, _, errno = syscall.RawSyscall6(d.single, fd, uintptr(unsafe.Pointer(iov[0].Base)), uintptr(iov[0].Len), flags, 0, 0)
		return n, errno
	}
	msg := unix.Msghdr{Iov: unsafe.SliceData(iov)}
	msg.SetIovlen(len(iov))
	n, _, errno = syscall.RawSyscall(d.vectored, fd, uintptr(unsafe.Pointer(&msg)), flags)
	return n, errno
}
