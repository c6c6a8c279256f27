package lun

import (
	"time"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/internal/base/histogram"
)

// Timing says how long a Disk's requests have taken, from Submit to their
// completion. That includes any wait for room in a session, or for a new one.
type Timing struct {
	// These cover the requests that succeeded.
	Read, Write, Flush Latency
	// PendingSeconds is the time that all requests have been pending, summed up
	// to now. What it grows by in a second is the mean number in flight.
	PendingSeconds float64
}

// Latency is a histogram.
type Latency struct {
	// Counts has the buckets that are in use, each under the longest duration in it.
	Counts map[time.Duration]uint64
	// Seconds is the sum of the durations.
	Seconds float64
}

// Timing returns the times since the Disk was opened.
func (d *Disk) Timing() Timing {
	var read, write, flush histogram.Snapshot
	var pending int64
	for _, q := range d.queues {
		q.mu.Lock()
		w := q.watch
		pending += w.pending + int64(q.stats.InFlight)*micros()
		q.mu.Unlock()
		w.read.AddTo(&read)
		w.write.AddTo(&write)
		w.flush.AddTo(&flush)
	}
	return Timing{Latency(read), Latency(write), Latency(flush), float64(pending) / 1e6}
}

var epoch = time.Now()

// micros reads the monotonic clock alone, which is half the work of time.Now.
func micros() int64 { return time.Since(epoch).Microseconds() }

// stopwatch times the requests of a queue, in microseconds and under its mutex.
// The requests of a batch share one reading of the clock.
type stopwatch struct {
	now     int64
	inBatch bool // a request has started since the last kick, so now is recent
	// pending is the sum of all ends less the sum of all starts.
	pending            int64
	read, write, flush histogram.Coarse
}

func (w *stopwatch) tick() { w.now = micros() }

// start returns the time of a new request.
func (w *stopwatch) start() int64 {
	if !w.inBatch {
		w.inBatch = true
		w.tick()
	}
	w.pending -= w.now
	return w.now
}

// stop ends j as of the last tick.
func (w *stopwatch) stop(j *job) {
	w.pending += w.now
	switch took := w.now - j.started; {
	case j.err != nil:
	case j.req.Op == block.OpRead:
		w.read.Add(took)
	case j.req.Op == block.OpWrite:
		w.write.Add(took)
	case j.req.Op == block.OpFlush:
		w.flush.Add(took)
	}
}
