package daemon

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/iserctl/iserctl/internal/base/histogram"
	"github.com/iserctl/iserctl/iscsi/lun"
)

// sampleTimeout is how long a process has to give a sample. It is well below the
// 10 s that Prometheus allows a scrape.
const sampleTimeout = 2 * time.Second

// Sample is an attachment at one moment.
type Sample struct {
	Status
	// Answered says that the process gave the fields below.
	Answered bool
	Stats    Stats
	// Timing is zero if the process is of a version that keeps none.
	Timing Timing
}

// Timing is lun.Timing on the control socket.
type Timing struct {
	// Started is when the counters were zero. A restart or a takeover changes it.
	Started        time.Time          `json:"started"`
	Read           histogram.Snapshot `json:"read"`
	Write          histogram.Snapshot `json:"write"`
	Flush          histogram.Snapshot `json:"flush"`
	PendingSeconds float64            `json:"pending_seconds"`
}

var programStart = time.Now()

// timingOf describes disk, which is nil during the login.
func timingOf(disk *lun.Disk) Timing {
	var t lun.Timing
	if disk != nil {
		t = disk.Timing()
	}
	return Timing{programStart, histogram.Snapshot(t.Read), histogram.Snapshot(t.Write), histogram.Snapshot(t.Flush), t.PendingSeconds}
}

// Sample looks at the attachment again, whichever process has it now.
// It fails only if the LUN is no longer attached.
func (e Entry) Sample(ctx context.Context) (Sample, error) {
	s := e.slot.sample(ctx)
	if s.State == "" {
		return s, e.unreachable(s.State)
	}
	return s, nil
}

// Samples looks at all attachments in d at once.
func (d Dir) Samples(ctx context.Context) ([]Sample, error) {
	slots, err := d.slots()
	samples := make([]Sample, len(slots))
	var asking sync.WaitGroup
	for i, s := range slots {
		asking.Go(func() { samples[i] = s.sample(ctx) })
	}
	asking.Wait()
	return slices.DeleteFunc(samples, func(s Sample) bool { return s.State == "" }), err
}

func (s slot) sample(ctx context.Context) Sample {
	if pid, held := s.holder(); held && !isStopped(pid) {
		if r, err := s.call(ctx, sampleTimeout, request{Op: opStatus, Timing: true}); err == nil && r.Record.State != "" {
			return Sample{r.Record.Status, true, r.Stats, r.Timing}
		}
	}
	e, _ := s.inspect(ctx, 0) // with no time to ask again, it only tells why there was no answer
	return Sample{Status: e.Status}
}
