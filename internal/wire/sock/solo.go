package sock

import (
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// spinTime outlasts the round trip of a small request on one machine.
	spinTime = 150 * time.Microsecond
	// After a spin that found nothing, the next is left out for twice as many
	// waits as the last time, up to maxRest. So a slow peer costs next to no CPU.
	maxRest = 256
	// maxSpinSockets bounds the cost of one look at them all.
	maxSpinSockets = 8
)

// solo is the state of the process's one spinner.
var solo struct {
	spins atomic.Bool

	mu         sync.Mutex
	sockets    []unix.PollFd // of every Receive under way
	rest, left int
}

// SetSpin has Receive poll for a moment before it sleeps. It is for a process that
// runs one thread.
func SetSpin(on bool) { solo.spins.Store(on) }

// register makes a spin end when fd has input, until the returned function is called.
func register(fd uintptr) (leave func()) {
	solo.mu.Lock()
	defer solo.mu.Unlock()
	solo.sockets = append(solo.sockets, unix.PollFd{Fd: int32(fd), Events: unix.POLLIN})
	return func() {
		solo.mu.Lock()
		defer solo.mu.Unlock()
		i := slices.IndexFunc(solo.sockets, func(p unix.PollFd) bool { return p.Fd == int32(fd) })
		solo.sockets = slices.Delete(solo.sockets, i, i+1)
	}
}

// linger returns when any receiving socket has input, or after spinTime. The caller
// then waits as usual, and the scheduler finds that input without going to sleep.
func linger() {
	if !solo.spins.Load() {
		return
	}
	runtime.Gosched() // nothing else can run meanwhile
	solo.mu.Lock()
	defer solo.mu.Unlock()
	if solo.left > 0 || len(solo.sockets) > maxSpinSockets {
		solo.left = max(solo.left-1, 0)
		return
	}
	for start := time.Now(); ; {
		var now unix.Timespec
		if n, _, _ := syscall.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(&solo.sockets[0])), uintptr(len(solo.sockets)),
			uintptr(unsafe.Pointer(&now)), 0, 0, 0); n != 0 {
			solo.rest /= 2
			return
		}
		if time.Since(start) > spinTime {
			solo.rest = min(2*solo.rest+1, maxRest)
			solo.left = solo.rest
			return
		}
		// The process that we wait for may be waiting for this core.
		_, _, _ = syscall.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0)
	}
}
