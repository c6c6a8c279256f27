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

// Log takes lines at three levels. An error is a fault of data, of files or of the
// target itself, and a warning is about a peer or needs the operator's eye.
type Log interface {
	Infof(format string, args ...any)
	Warnf(format string, args ...any)
	Errorf(format string, args ...any)
}

// level is one of the methods of Log.
type level func(Log, string, ...any)

// flatLog is a Log without levels. It may be nil.
type flatLog func(format string, args ...any)

func (f flatLog) Warnf(format string, args ...any)  { f.Infof(format, args...) }
func (f flatLog) Errorf(format string, args ...any) { f.Infof(format, args...) }
func (f flatLog) Infof(format string, args ...any) {
	if f != nil {
		f(format, args...)
	}
}

func (cfg *Config) log() Log {
	if cfg.Log == nil {
		return flatLog(cfg.Logf)
	}
	return cfg.Log
}

// logger passes lines to a Log that may be slow, and never waits for it.
type logger struct {
	out    Log
	lines  *lossy.Queue[line]
	limits [numTopics]*rate.Limiter
}

type line struct {
	at   level
	text string
}

func newLogger(out Log) *logger {
	l := &logger{out: out}
	for t := range l.limits {
		l.limits[t] = rate.NewLimiter(rate.Every(logInterval), logBurst)
	}
	l.lines = lossy.Start(int(numTopics)*logBurst, func(next line, gap uint64) {
		l.reportGap(gap)
		next.at(out, "%s", printable.Line(next.text))
	})
	return l
}

func (l *logger) printf(t topic, at level, format string, args ...any) {
	if l.limits[t].Allow() {
		l.lines.Put(line{at, fmt.Sprintf(format, args...)})
	} else {
		l.lines.Drop()
	}
}

func (l *logger) reportGap(n uint64) {
	if n > 0 {
		l.out.Warnf("%d events came too fast to be logged", n)
	}
}

// close follows the last printf, and waits for the lines to be passed on.
func (l *logger) close() {
	l.lines.Close()
	l.reportGap(l.lines.TakeGap())
}
