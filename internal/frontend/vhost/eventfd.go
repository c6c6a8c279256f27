package vhost

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

const noFD = -1

// prepareEventFD refuses any other kind of file, since that could make a write wait.
func prepareEventFD(fd int) error {
	kind, err := os.Readlink(fmt.Sprint("/proc/self/fd/", fd))
	if err != nil {
		return err
	}
	if kind != "anon_inode:[eventfd]" {
		return errors.New("its descriptor is not an eventfd")
	}
	return unix.SetNonblock(fd, true)
}

// callFD interrupts the guest. Its zero value has no eventfd, and does nothing.
// It is no os.File, because each write to one would wake our own poller.
type callFD struct {
	mu    sync.Mutex
	fd    int
	valid bool
}

func (c *callFD) set(fd int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.valid {
		unix.Close(c.fd)
	}
	c.fd, c.valid = fd, fd != noFD
}

var one = [8]byte{1}

// signal looks before it writes, because the front end shares O_NONBLOCK with us and
// may have cleared it. A full eventfd is signalled already.
//
// Both calls are raw. The thread that the write wakes often takes our core, and the
// runtime would then hand our work to a second thread.
func (c *callFD) signal() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.valid && isReady(c.fd, unix.POLLOUT) {
		_, _, _ = unix.RawSyscall(unix.SYS_WRITE, uintptr(c.fd), uintptr(unsafe.Pointer(&one)), uintptr(len(one)))
	}
}
