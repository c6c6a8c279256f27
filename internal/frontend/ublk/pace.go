package ublk

import (
	"runtime"
	"time"
)

// turn is less than the 10 ms for which Go lets a goroutine run.
const turn = 8 * time.Millisecond

// pace makes a busy queue pass through Go's scheduler now and then. To Go, a goroutine that
// only ever sleeps in system calls is one that overstays. Its monitor thread then takes the
// processor away, and after each time that it has, looks again every 20 µs.
type pace struct{ since time.Time }

func (p *pace) due() bool { return time.Since(p.since) >= turn }

func (p *pace) yield() {
	runtime.Gosched()
	p.since = time.Now()
}
