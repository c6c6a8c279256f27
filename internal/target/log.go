package target

import (
	"fmt"
	"sync"
	"time"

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
	lines chan string
	done  chan struct{}

	mu      sync.Mutex
	due     [numTopics]time.Time // when the lines so far will be paid for
	dropped int
}

func newLogger(logf func(format string, args ...any)) *logger {
	l := &logger{lines: make(chan string, numTopics*logBurst), done: make(chan struct{})}
	go func() {
		defer close(l.done)
		for line := range l.lines {
			if logf != nil {
				logf("%s", printable.Line(line))
			}
		}
	}()
	return l
}

func (l *logger) printf(t topic, format string, args ...any) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	if l.due[t].Before(now) {
		l.due[t] = now
	}
	const room = 2 // for this line, and for the count in front of it
	if l.due[t].Sub(now) > (logBurst-1)*logInterval || cap(l.lines)-len(l.lines) < room {
		l.dropped++
		return
	}
	l.due[t] = l.due[t].Add(logInterval)
	l.reportDropped()
	l.lines <- fmt.Sprintf(format, args...)
}

func (l *logger) reportDropped() {
	if l.dropped > 0 {
		l.lines <- fmt.Sprintf("%d events came too fast to be logged", l.dropped)
		l.dropped = 0
	}
}

// close follows the last printf, and waits for the lines to be passed on.
func (l *logger) close() {
	l.reportDropped()
	close(l.lines)
	<-l.done
}
