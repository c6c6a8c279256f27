// Package trace describes the PDUs that pass between a session and its datamover,
// without secrets and without the data of commands.
//
// A process has one trace, as it has one standard error: every traced connection
// feeds it, and each output that is started gets a copy.
package trace

import (
	"fmt"
	"sync"
	"time"

	"github.com/iserctl/iserctl/internal/base/lossy"
)

// Line is one PDU, or one event in the life of a connection.
type Line struct {
	Time time.Time
	Conn uint64 // counts a process's connections from 1; 0 is none of them
	Text string // printable
}

// String returns l for a terminal.
func (l Line) String() string {
	return fmt.Sprintf("%s #%d %s", l.Time.Format("15:04:05.000000"), l.Conn, l.Text)
}

// backlog is how many lines wait for a slow output.
const backlog = 4096

var (
	mu      sync.RWMutex
	outputs = map[*lossy.Queue[Line]]bool{}
)

// Start passes the trace to write, on a goroutine of its own. While write is slow,
// lines are dropped, and a line in their place gives their number. stop returns
// when write has had the rest. It may be called more than once.
func Start(write func(Line)) (stop func()) {
	reportGap := func(n uint64, at time.Time) {
		if n > 0 {
			write(Line{Time: at, Text: fmt.Sprintf("%d lines came too fast to be traced", n)})
		}
	}
	var o *lossy.Queue[Line]
	o = lossy.Start(backlog, func(l Line, gap uint64) {
		reportGap(gap, l.Time)
		write(l)
		if o.Len() == 0 {
			reportGap(o.TakeGap(), time.Now())
		}
	})
	mu.Lock()
	defer mu.Unlock()
	outputs[o] = true
	return sync.OnceFunc(func() {
		mu.Lock()
		delete(outputs, o)
		mu.Unlock()
		o.Close()
		reportGap(o.TakeGap(), time.Now())
	})
}

// Add puts l into the trace. It waits for no output.
func Add(l Line) {
	mu.RLock()
	defer mu.RUnlock()
	for o := range outputs {
		o.Put(l)
	}
}
