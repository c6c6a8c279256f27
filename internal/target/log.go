package target

import (
	"fmt"
	"time"

	"golang.org/x/time/rate"

	"github.com/iserctl/iserctl/internal/base/lossy"
	"github.com/iserctl/iserctl/internal/base/printable"
)

// topic is a kind of event. Each has a rate of its own, so that a storm of one
// does not hide the other.
type topic int

const (
	connections topic = iota
	commands
	numTopics
)

// A topic may log a burst of logBurst lines, and then one every logInterval.
const (
	logBurst    = 200
	logInterval = 200 * time.Millisecond
)

// logger passes lines to a function that may be slow, and never waits for it.
type logger struct {
	logf   func(format string, args ...any) // may be nil
	lines  *lossy.Queue[string]
	limits [numTopics]*rate.Limiter
}

func newLogger(logf func(format string, args ...any)) *logger {
	l := &logger{logf: logf}
	for t := range l.limits {
		l.limits[t] = rate.NewLimiter(rate.Every(logInterval), logBurst)
	}
	l.lines = lossy.Start(int(numTopics)*logBurst, func(line string, gap uint64) {
		l.reportGap(gap)
		l.write(line)
	})
	return l
}

func (l *logger) printf(t topic, format string, args ...any) {
	if l.limits[t].Allow() {
		l.lines.Put(fmt.Sprintf(format, args...))
	} else {
		l.lines.Drop()
	}
}

func (l *logger) write(line string) {
	if l.logf != nil {
		l.logf("%s", printable.Line(line))
	}
}

func (l *logger) reportGap(n uint64) {
	if n > 0 {
		l.write(fmt.Sprintf("%d events came too fast to be logged", n))
	}
}

// close follows the last printf, and waits for the lines to be passed on.
func (l *logger) close() {
	l.lines.Close()
	l.reportGap(l.lines.TakeGap())
}
