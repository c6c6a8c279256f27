package sock

import (
	"os"
	"syscall"

	"golang.org/x/sys/cpu"
	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/internal/base/spin"
)

// maxIovecs is the kernel's UIO_MAXIOV.
const maxIovecs = 1024

// writer holds the arguments and results of the write under way. RawConn's
// callbacks escape to the heap, so they are made once and find them here.
type writer struct {
	iov   []unix.Iovec
	n     int
	errno syscall.Errno
	call  string
	try   func(fd uintptr)
	room  *spin.Waiter // tries until the socket takes something

	_ cpu.CacheLinePad // the next in memory may be another session's
}

func (w *writer) bind(raw syscall.RawConn) {
	w.bindTo(raw, "sendmsg", maxIovecs, func(fd uintptr) {
		w.n, w.errno = transfer(sending, fd, w.iov, unix.MSG_NOSIGNAL)
	})
}

// bindTo makes try the system call of that name, for up to most buffers.
func (w *writer) bindTo(raw syscall.RawConn, call string, most int, try func(fd uintptr)) {
	w.call, w.iov, w.try = call, make([]unix.Iovec, 0, most), try
	w.room = spin.Writing(raw, func(fd uintptr, _ bool) spin.Outcome {
		if w.try(fd); w.errno == unix.EAGAIN {
			return spin.Nothing
		}
		return spin.Done
	})
}

func (w *writer) gather(bufs [][]byte, skip int) {
	w.iov = w.iov[:0]
	for _, b := range bufs {
		if len(w.iov) == maxIovecs {
			return
		}
		done := min(skip, len(b))
		skip -= done
		w.iov = appendIovec(w.iov, b[done:])
	}
}

func (w *writer) result(err error) (int, error) {
	clear(w.iov) // the buffers are the caller's again
	switch {
	case err != nil:
		return 0, err
	case w.errno != 0 && w.errno != unix.EAGAIN:
		return 0, os.NewSyscallError(w.call, w.errno)
	}
	return w.n, nil
}

// TryWrite sends what fits of bufs, less their first skip bytes, with one system
// call. It returns how many bytes that was: 0 if the socket is full. It never
// waits, and ignores the write deadline.
func (c *Conn) TryWrite(bufs [][]byte, skip int) (int, error) {
	c.out.gather(bufs, skip)
	return c.out.result(c.raw.Control(c.out.try))
}

// WriteSome is TryWrite, but waits until something fits or the write deadline
// passes.
func (c *Conn) WriteSome(bufs [][]byte, skip int) (int, error) {
	c.out.gather(bufs, skip)
	return c.out.result(c.out.room.Wait())
}
