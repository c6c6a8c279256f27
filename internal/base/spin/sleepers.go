package spin

import (
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// sleepers are the Waiters that are in Go's poller while others may be polling. Those look for them too.
var sleepers struct {
	any atomic.Bool

	mu      sync.Mutex
	waiters []*Waiter
	fds     []unix.PollFd // scratch
}

func (w *Waiter) fallAsleep(fd uintptr) {
	sleepers.mu.Lock()
	defer sleepers.mu.Unlock()
	w.fd, w.asleep = int32(fd), true
	sleepers.waiters = append(sleepers.waiters, w)
	sleepers.any.Store(true)
}

func (w *Waiter) wakeUp() {
	if !w.asleep {
		return
	}
	sleepers.mu.Lock()
	defer sleepers.mu.Unlock()
	i := slices.Index(sleepers.waiters, w)
	w.asleep, sleepers.waiters = false, slices.Delete(sleepers.waiters, i, i+1)
	sleepers.any.Store(len(sleepers.waiters) > 0)
}

// sleeperIsDue reports whether what a sleeper waits for has come.
func sleeperIsDue() bool {
	if !sleepers.any.Load() {
		return false
	}
	sleepers.mu.Lock()
	defer sleepers.mu.Unlock()
	fds := sleepers.fds[:0]
	for _, w := range sleepers.waiters {
		if w.Due == nil {
			fds = append(fds, unix.PollFd{Fd: w.fd, Events: w.events})
		} else if w.Due() {
			return true
		}
	}
	if sleepers.fds = fds; len(fds) == 0 {
		return false
	}
	var now unix.Timespec
	n, _, errno := syscall.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&fds[0])), uintptr(len(fds)), uintptr(unsafe.Pointer(&now)), 0, 0, 0)
	return errno == 0 && n > 0
}

// makeWay has the scheduler ask its poller, which it does only when no goroutine can run.
func makeWay() { time.Sleep(2 * time.Microsecond) }
