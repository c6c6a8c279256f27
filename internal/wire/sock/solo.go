package sock

import (
	"os"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Where cores are few, a request costs more in wake-ups than in work: each hop
// rouses an idle core, and Go rouses a second thread to look for work besides.

const (
	// coresPerThread leaves cores to the application, the kernel and a local target.
	coresPerThread = 2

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

// cores is what the runtime chose before FitProcess first lowered that.
var cores = firstGOMAXPROCS()

func firstGOMAXPROCS() func() int { return sync.OnceValue(func() int { return runtime.GOMAXPROCS(0) }) }

// FitProcess limits the process to as many running threads as it has busy
// goroutines, and to a share of the cores, unless GOMAXPROCS is set. If that
// leaves one and spin is true, Receive polls for a moment before it sleeps, which
// trades CPU time for latency. It is for a program's main, not for a library.
func FitProcess(busy int, spin bool) {
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(max(min(busy, cores()/coresPerThread), 1))
	}
	solo.spins.Store(spin && runtime.GOMAXPROCS(0) == 1 && runtime.NumCPU() > 1)
}

// enlist makes a spin end when fd has input, until the returned function is called.
func enlist(fd uintptr) (leave func()) {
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

// spin returns when any receiving socket has input, or after spinTime. The caller
// then waits as usual, and the scheduler finds that input without going to sleep.
func spin() {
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
