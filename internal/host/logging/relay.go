package logging

import (
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"
	"golang.org/x/time/rate"

	"github.com/iserctl/iserctl/internal/base/lossy"
)

const (
	// relayBacklog is how many entries wait for a slow reader. A trace may take
	// half of the room, so that it crowds nothing else out.
	relayBacklog = 1024
	// Warnings and errors with the same message may come in a burst of floodBurst,
	// and then one in each floodInterval. That stays far below the rate at which
	// journald drops all of a service's errors, the rare ones too.
	floodBurst    = 100
	floodInterval = time.Second
	// maxFloods bounds the messages that are followed. Those of the target all differ.
	maxFloods = 1024
	// lossDelay is how long entries that were left out are counted before that is logged.
	lossDelay = 5 * time.Second
	// relayGrace bounds the wait for the reader at the end.
	relayGrace = time.Second
)

// relay is a logrus hook that passes entries to a reader which may be slow or
// stalled, such as a terminal or journald. Nothing that logs waits for it.
type relay struct {
	entries *lossy.Queue[*logrus.Entry] // nil asks for the count of those that were lost
	lost    atomic.Uint64

	mu     sync.Mutex
	floods map[string]*rate.Limiter // by message
}

func startRelay(deliver func(*logrus.Entry)) *relay {
	const counts = 2 // one that is due, and the last
	r := &relay{floods: map[string]*rate.Limiter{}}
	r.entries = lossy.Start(relayBacklog+counts, func(e *logrus.Entry, _ uint64) {
		if e != nil {
			deliver(e)
		} else if n := r.lost.Swap(0); n > 0 {
			deliver(&logrus.Entry{Time: time.Now(), Level: logrus.WarnLevel, Message: "entries came too fast, and were left out here", Data: logrus.Fields{"count": n}})
		}
	})
	return r
}

func (*relay) Levels() []logrus.Level { return logrus.AllLevels }

func (r *relay) Fire(e *logrus.Entry) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.admit(e) {
		r.entries.Put(&logrus.Entry{Time: e.Time, Level: e.Level, Message: e.Message, Data: maps.Clone(e.Data)})
	} else if r.lost.Add(1) == 1 {
		time.AfterFunc(lossDelay, r.reportLoss)
	}
	return nil
}

func (r *relay) admit(e *logrus.Entry) bool {
	switch waiting := r.entries.Len(); {
	case e.Level == logrus.DebugLevel:
		return waiting < relayBacklog/2
	case waiting >= relayBacklog:
		return false
	case e.Level == logrus.InfoLevel:
		return true
	}
	if r.floods[e.Message] == nil {
		if len(r.floods) == maxFloods {
			clear(r.floods)
		}
		r.floods[e.Message] = rate.NewLimiter(rate.Every(floodInterval), floodBurst)
	}
	return r.floods[e.Message].Allow()
}

func (r *relay) reportLoss() { r.entries.Put(nil) }

// stop lets the reader have the last entries. Later ones go nowhere.
func (r *relay) stop() {
	r.reportLoss()
	r.entries.CloseWithin(relayGrace)
}
