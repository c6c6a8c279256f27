// Package spin is the --poll mode of a process. In it, a goroutine that would sleep
// until it has input looks again and again, in turns with the others.
//
// While any does, the scheduler asks its own poller only every 10 ms. So everything on
// the I/O path has to poll, and the rest, such as a login, waits that long at each step.
package spin

import (
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"
)

const (
	// perThread is how many sources a thread looks at in less time than a wake-up takes.
	perThread = 16
	// yieldEvery is how many looks in vain come before other processes get a turn.
	yieldEvery = 16
)

var (
	on atomic.Bool

	mu      sync.Mutex
	sources int
	fit     func(sources int) (threads int) // nil unless enabled
)

// Enable turns the mode on for the process, or with nil off. threadsFor is told how many
// sources there are whenever that changes, and returns how many threads run them.
func Enable(threadsFor func(sources int) int) {
	mu.Lock()
	defer mu.Unlock()
	fit = threadsFor
	decide()
}

// Watch counts a source of input, such as a socket, until leave is called.
func Watch() (leave func()) {
	add(1)
	return func() { add(-1) }
}

func add(n int) {
	mu.Lock()
	defer mu.Unlock()
	sources += n
	decide()
}

func decide() { on.Store(fit != nil && sources <= perThread*fit(sources)) }

// On reports whether to poll instead of sleeping. Ask before each wait: with
// too many sources for the threads, all of them sleep.
func On() bool { return on.Load() }

// Loop is one goroutine's polling. The zero value is ready.
type Loop struct{ vain int }

// Pause comes between two looks, and lets the other goroutines have theirs.
func (l *Loop) Pause(found bool) {
	if l.vain++; found {
		l.vain = 0
	} else if l.vain%yieldEvery == 0 {
		// The process that we wait for may be waiting for this core.
		_, _, _ = syscall.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0)
	}
	runtime.Gosched()
}
