package watch

import (
	"encoding/json"
	"time"

	"github.com/iserctl/iserctl/internal/attach"
	"github.com/iserctl/iserctl/internal/attach/counter"
	"github.com/iserctl/iserctl/internal/attach/record"
	"github.com/iserctl/iserctl/internal/base/histogram"
)

// Report is one interval. Scripts rely on its JSON form.
type Report struct {
	Time  time.Time    `json:"time"` // of its end
	State record.State `json:"state"`
	// Restarted says that the counters began again, so the last moments of the old ones are missing.
	Restarted bool `json:"restarted"`
	// Activity is nil if the process did not answer.
	*Activity
}

// Activity is what happened since the last sample that the process answered.
type Activity struct {
	Seconds float64 `json:"seconds"`
	Read    Side    `json:"read"`
	Write   Side    `json:"write"`
	Flush   Side    `json:"flush"`
	// Latency covers reads and writes together.
	Latency histogram.Summary `json:"latency_ns,omitzero"`
	// Depth is the mean number of requests in flight, and InFlight the number at the end.
	Depth    float64 `json:"depth"`
	InFlight uint64  `json:"in_flight"`

	// Counts has how far each counter has risen. The JSON form has those that are Watched.
	Counts counter.Stats `json:"-"`
}

// MarshalJSON implements json.Marshaler.
func (r Report) MarshalJSON() ([]byte, error) {
	type plain Report
	object, err := json.Marshal(plain(r))
	if err != nil || r.Activity == nil {
		return object, err
	}
	return r.Counts.AddTo(object, func(c counter.Counter) bool { return c.Watched }), nil
}

// Side is the requests of one kind that succeeded.
type Side struct {
	IOs       uint64            `json:"ios"`
	IOPS      float64           `json:"iops"`
	MiBPerSec float64           `json:"mib_per_s"`
	Latency   histogram.Summary `json:"latency_ns,omitzero"`
}

// between returns the activity from one sample to a later one of the same counters.
func between(from, to *attach.Sample, elapsed time.Duration) *Activity {
	seconds := max(elapsed, 1).Seconds()
	side := func(ios, bytes uint64, h histogram.Snapshot) Side {
		return Side{ios, float64(ios) / seconds, float64(bytes) / (1 << 20) / seconds, histogram.Summarize(h)}
	}
	n := to.Stats.Since(from.Stats)
	reads, writes := to.Timing.Read.Since(from.Timing.Read), to.Timing.Write.Since(from.Timing.Write)
	return &Activity{
		Seconds:  seconds,
		Read:     side(n.Reads, n.ReadBytes, reads),
		Write:    side(n.Writes, n.WriteBytes, writes),
		Flush:    side(n.Flushes, 0, to.Timing.Flush.Since(from.Timing.Flush)),
		Latency:  histogram.Summarize(reads.Plus(writes)),
		Depth:    max(to.Timing.PendingSeconds-from.Timing.PendingSeconds, 0) / seconds,
		InFlight: n.InFlight,
		Counts:   n,
	}
}
