// Package threads decides how many threads a serving process runs.
//
// Where cores are few, a request costs more in wake-ups than in work: each hop
// rouses an idle core, and Go rouses a second thread to look for work besides.
package threads

import (
	"os"
	"runtime"
	"sync"
	"sync/atomic"

	"github.com/iserctl/iserctl/internal/base/spin"
)

// coresPerThread leaves cores to the application, the kernel and a local target.
const coresPerThread = 2

// cores is what the runtime chose before Fit first lowered that.
var cores = firstGOMAXPROCS()

func firstGOMAXPROCS() func() int { return sync.OnceValue(func() int { return runtime.GOMAXPROCS(0) }) }

// sleepers counts the goroutines of AddSleepers.
var sleepers atomic.Int64

// Fit limits the process to as many running threads as it has busy goroutines,
// and to a share of the cores, unless GOMAXPROCS is set. If that leaves one and
// adaptive is true, it polls for a moment before it sleeps, which trades CPU time
// for latency. It is for a program's main, not for a library.
func Fit(busy int, adaptive bool) {
	sleepers.Store(0)
	mode := spin.Never
	if limit(busy) && adaptive {
		mode = spin.Adaptive
	}
	spin.Set(mode, func(int) int { return 1 })
}

// Poll is Fit for a process that never sleeps while it has a connection, on up to most
// threads. It has no more than it has things to poll, since Go would wake a spare
// one at each turn.
func Poll(most int) {
	Fit(most, false)
	spin.Set(spin.Always, func(sources int) int {
		limit(min(most, sources))
		return runtime.GOMAXPROCS(0)
	})
}

// AddSleepers follows Fit or Poll, for n goroutines that sleep in system calls of their own.
// Go counts those as running for up to 10 ms, and would let no other run meanwhile.
func AddSleepers(n int) {
	sleepers.Add(int64(n))
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(runtime.GOMAXPROCS(0) + n)
	}
}

// limit reports whether the process is left with one thread among several cores.
func limit(busy int) (alone bool) {
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(max(min(busy, cores()/coresPerThread), 1) + int(sleepers.Load()))
	}
	return runtime.GOMAXPROCS(0) == 1 && runtime.NumCPU() > 1
}
