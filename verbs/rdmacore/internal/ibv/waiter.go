//go:build cgo

package ibv

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/internal/base/spin"
)

// waiter is a library's descriptor in Go's poller.
type waiter struct {
	file *os.File // a duplicate, since the library closes its own
	raw  syscall.RawConn
	// period, if not 0, is the longest that run goes without a call.
	period time.Duration
}

func newWaiter(fd int) (waiter, error) {
	if err := unix.SetNonblock(fd, true); err != nil {
		return waiter{}, fmt.Errorf("prepare an RDMA descriptor: %w", err)
	}
	duplicate, err := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return waiter{}, fmt.Errorf("duplicate an RDMA descriptor: %w", err)
	}
	w := waiter{file: os.NewFile(uintptr(duplicate), "rdma")}
	w.raw, err = w.file.SyscallConn()
	return w, err
}

func (w waiter) close() {
	if w.file != nil {
		w.file.Close()
	}
}

// interrupt makes run call its function again. It may be called from any goroutine.
func (w waiter) interrupt() { _ = w.file.SetReadDeadline(time.Unix(1, 0)) }

// run calls try at once, and again each time the descriptor has become readable,
// until it reports true.
func (w waiter) run(try func(uintptr) bool) error {
	return w.despiteInterrupts(func() error { return w.raw.Read(try) })
}

// serve is run for the I/O path, where the process may poll. entered is called before
// the first look that may follow an event.
func (w waiter) serve(entered func(), look spin.Look) error {
	raw := &noticingConn{RawConn: w.raw}
	raw.step = func(fd uintptr) bool {
		entered()
		return raw.try(fd)
	}
	return w.despiteInterrupts(spin.Reading(raw, look).Wait)
}

// noticingConn puts step between a Read and its function.
type noticingConn struct {
	syscall.RawConn
	step, try func(uintptr) bool
}

func (c *noticingConn) Read(try func(uintptr) bool) error {
	c.try = try
	return c.RawConn.Read(c.step)
}

func (w waiter) despiteInterrupts(wait func() error) error {
	for {
		if err := wait(); !errors.Is(err, os.ErrDeadlineExceeded) {
			return err
		}
		if err := w.rearm(); err != nil {
			return err
		}
	}
}

func (w waiter) rearm() error {
	if w.period == 0 {
		return w.file.SetReadDeadline(time.Time{})
	}
	return w.file.SetReadDeadline(time.Now().Add(w.period))
}

// await repeats a non-blocking call while it fails with EAGAIN, or until ctx ends.
func (w waiter) await(ctx context.Context, call func() error) (result error) {
	defer context.AfterFunc(ctx, w.interrupt)()
	err := w.run(func(uintptr) bool {
		if result = context.Cause(ctx); result != nil {
			return true
		}
		result = call()
		return !errors.Is(result, unix.EAGAIN)
	})
	if err != nil {
		return err
	}
	return result
}
