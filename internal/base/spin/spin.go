// Package spin is how the I/O path waits: asleep in Go's poller, or by looking again and
// again. A wake-up costs more than a small request does, so polling trades CPU time for latency.
//
// Goroutines that poll take turns on their threads. Meanwhile the scheduler asks its own poller
// only every 10 ms. So every wait on the I/O path must be a Waiter's, and the others, such as
// for a new connection, can take that much longer.
package spin

import (
	"sync"
	"sync/atomic"
)

// Mode says when a process polls.
type Mode int32

// The modes.
const (
	Never Mode = iota
	// Adaptive polls for a moment after any input, unless that has been in vain of late.
	// It is for a process that runs one thread.
	Adaptive
	Always
)

// perThread is how many sockets a thread looks at in about the time that a wake-up takes.
const perThread = 64

var (
	current atomic.Int32 // the Mode, or Never while there are too many sources
	crowded atomic.Bool  // there are more sources than threads

	setting struct {
		sync.Mutex
		mode       Mode
		sources    int
		threadsFor func(sources int) int
	}
)

// Set is for a program's main. threadsFor is told how many sources there are whenever
// that changes, and returns how many threads run them. Never does not call it.
func Set(m Mode, threadsFor func(sources int) int) {
	setting.Lock()
	defer setting.Unlock()
	setting.mode, setting.threadsFor = m, threadsFor
	decide()
}

// Watch counts a source of input, such as a socket, until leave is called.
func Watch() (leave func()) {
	count(1)
	return func() { count(-1) }
}

func count(n int) {
	setting.Lock()
	defer setting.Unlock()
	setting.sources += n
	decide()
}

func decide() {
	m := setting.mode
	if m != Never {
		threads := setting.threadsFor(setting.sources)
		crowded.Store(setting.sources > threads)
		if setting.sources > perThread*threads {
			m = Never
		}
	}
	current.Store(int32(m))
}

// IsAlways is for a thread that waits in a system call of its own, and must not in that Mode.
func IsAlways() bool { return mode() == Always }

func mode() Mode { return Mode(current.Load()) }
