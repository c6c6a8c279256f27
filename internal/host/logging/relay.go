package logging

import (
	"maps"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"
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
	// lossDelay is how long entries that were left out are counted before that is logged.
	lossDelay = 5 * time.Second
	// relayGrace bounds the wait for the reader at the end.
	relayGrace = time.Second
)

// relay is a logrus hook that passes entries to a reader which may be slow or
// stalled, such as a terminal or journald. Nothing that logs waits for it.
type relay struct {
	entries  chan *logrus.Entry
	lost     atomic.Uint64
	losing   chan struct{} // lost has left 0
	stopping chan struct{}
	done     chan struct{}

	mu  sync.Mutex
	due map[string]time.Time // by message: when its entries so far will be paid for
}

func startRelay(deliver func(*logrus.Entry)) *relay {
	r := &relay{
		entries: make(chan *logrus.Entry, relayBacklog), losing: make(chan struct{}, 1),
		stopping: make(chan struct{}), done: make(chan struct{}), due: map[string]time.Time{},
	}
	go r.run(deliver)
	return r
}

func (*relay) Levels() []logrus.Level { return logrus.AllLevels }

func (r *relay) Fire(e *logrus.Entry) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.admit(e) {
		r.entries <- &logrus.Entry{Time: e.Time, Level: e.Level, Message: e.Message, Data: maps.Clone(e.Data)}
	} else if r.lost.Add(1) == 1 {
		r.losing <- struct{}{} // run has taken the last one before it cleared lost
	}
	return nil
}

func (r *relay) admit(e *logrus.Entry) bool {
	switch waiting := len(r.entries); {
	case e.Level == logrus.DebugLevel:
		return waiting < relayBacklog/2
	case waiting == relayBacklog:
		return false
	case e.Level == logrus.InfoLevel:
		return true
	}
	now, due := time.Now(), r.due[e.Message]
	if due.Before(now) {
		due = now
	}
	if due.Sub(now) > (floodBurst-1)*floodInterval {
		return false
	}
	r.due[e.Message] = due.Add(floodInterval)
	return true
}

func (r *relay) run(deliver func(*logrus.Entry)) {
	defer close(r.done)
	reportLoss := func(n uint64) {
		deliver(&logrus.Entry{Time: time.Now(), Level: logrus.WarnLevel, Message: "entries came too fast, and were left out here", Data: logrus.Fields{"count": n}})
	}
	var counted <-chan time.Time
	for {
		select {
		case e := <-r.entries:
			deliver(e)
		case <-r.losing:
			counted = time.After(lossDelay)
		case <-counted:
			reportLoss(r.lost.Swap(0))
		case <-r.stopping:
			for range len(r.entries) {
				deliver(<-r.entries)
			}
			if n := r.lost.Load(); n > 0 {
				reportLoss(n)
			}
			return
		}
	}
}

// stop lets the reader have the last entries. Later ones go nowhere.
func (r *relay) stop() {
	close(r.stopping)
	select {
	case <-r.done:
	case <-time.After(relayGrace):
	}
}
