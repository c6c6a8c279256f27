package main

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// headerLen is that of an iSCSI PDU.
const headerLen = 48

// A stream is one direction of an echo. Nobody looks at its messages, so it only counts bytes.
type stream struct {
	ring    []byte // a message for each slot
	message int
	moved   int
}

func newStream(j job, withData bool) stream {
	s := stream{message: headerLen}
	if withData {
		s.message += j.size
	}
	s.ring = make([]byte, s.message*j.depth)
	_, _ = rand.Read(s.ring) // it never fails
	return s
}

func (s *stream) messages() int { return s.moved / s.message }

// move sends or receives up to limit bytes, and never waits.
func (s *stream) move(trap, fd uintptr, limit int) error {
	b := s.ring[s.moved%len(s.ring):]
	n, _, errno := unix.RawSyscall6(trap, fd, uintptr(unsafe.Pointer(&b[0])), uintptr(min(len(b), limit)), unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL, 0, 0)
	switch {
	case errno == unix.EAGAIN:
		return nil
	case errno != 0:
		return errno
	case n == 0:
		return io.EOF
	}
	s.moved += int(n)
	return nil
}

// An echo is either end of a connection that carries a load's bytes and does nothing with them.
type echo struct {
	socket  *os.File
	fd      uintptr
	in, out stream
	depth   int
	due     int   // the messages that may have been sent
	slots   []int // by the number of the request, modulo depth
}

func newEcho(j job, conn net.Conn, sendsData bool) (*echo, error) {
	defer conn.Close() // the copy of its descriptor stays out of Go's poller, which would be woken for each message
	raw, err := conn.(*net.TCPConn).SyscallConn()
	if err != nil {
		return nil, err
	}
	var fd int
	if closed := raw.Control(func(original uintptr) { fd, err = unix.Dup(int(original)) }); closed != nil || err != nil {
		return nil, errors.Join(closed, err)
	}
	if err := unix.SetNonblock(fd, false); err != nil {
		return nil, err
	}
	return &echo{socket: os.NewFile(uintptr(fd), "echo"), fd: uintptr(fd), in: newStream(j, !sendsData), out: newStream(j, sendsData),
		depth: j.depth, slots: make([]int, j.depth)}, nil
}

// step sends at most half of the depth at once, so that both ends have work.
func (e *echo) step() error {
	if owed := e.due*e.out.message - e.out.moved; owed > 0 {
		if err := e.out.move(unix.SYS_SENDTO, e.fd, min(owed, max(e.depth/2, 1)*e.out.message)); err != nil {
			return err
		}
	}
	return e.in.move(unix.SYS_RECVFROM, e.fd, max(e.depth/2, 1)*e.in.message)
}

func dialEcho(j job, address string) (queue, error) {
	conn, err := net.Dial("tcp", address)
	if err != nil {
		return nil, err
	}
	return newEcho(j, conn, j.write)
}

func (e *echo) submit(slot int, _ int64) error {
	e.slots[e.due%e.depth] = slot
	e.due++
	return nil
}

func (e *echo) reap(slots []int) ([]int, error) {
	first := e.in.messages()
	for e.in.messages() == first {
		if err := e.step(); err != nil {
			return nil, err
		}
	}
	for n := first; n < e.in.messages(); n++ {
		slots = append(slots, e.slots[n%e.depth])
	}
	return slots, nil
}

func listenForEcho(j job, address string) error {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return err
	}
	defer listener.Close()
	fmt.Printf("echo://%v\n", listener.Addr())
	return serveEcho(j, listener)
}

// serveEcho answers one client until it leaves.
func serveEcho(j job, listener net.Listener) error {
	conn, err := listener.Accept()
	if err != nil {
		return err
	}
	e, err := newEcho(j, conn, !j.write)
	if err != nil {
		return err
	}
	defer e.socket.Close()
	for err == nil {
		e.due = e.in.messages()
		err = e.step()
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}
