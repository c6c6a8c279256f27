package attach

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/iserctl/iserctl/internal/attach/control"
	"github.com/iserctl/iserctl/internal/attach/counter"
	"github.com/iserctl/iserctl/internal/attach/record"
	"github.com/iserctl/iserctl/internal/attach/rundir"
)

// sampleTimeout is how long a process has to give a sample. It is well below the
// 10 s that Prometheus allows a scrape.
const sampleTimeout = 2 * time.Second

// Sample is an attachment at one moment.
type Sample struct {
	record.Status
	// Answered says that the process gave the fields below.
	Answered bool
	Stats    counter.Stats
	// Timing is zero if the process is of a version that keeps none.
	Timing control.Timing
}

// Sample looks at the attachment again, whichever process has it now.
// It fails only if the LUN is no longer attached.
func (e Entry) Sample(ctx context.Context) (Sample, error) {
	s := sample(ctx, e.files)
	if s.State == "" {
		return s, e.Unreachable(s.State)
	}
	return s, nil
}

// Samples looks at all attachments in d at once.
func Samples(ctx context.Context, d rundir.Dir) ([]Sample, error) {
	all, err := d.All()
	samples := make([]Sample, len(all))
	var asking sync.WaitGroup
	for i, files := range all {
		asking.Go(func() { samples[i] = sample(ctx, files) })
	}
	asking.Wait()
	return slices.DeleteFunc(samples, func(s Sample) bool { return s.State == "" }), err
}

func sample(ctx context.Context, files rundir.Files) Sample {
	if pid, held := files.Holder(); held && !isStopped(pid) {
		if r, err := control.Call(ctx, files, sampleTimeout, control.Request{Op: control.OpStatus, Timing: true}); err == nil && r.Record.State != "" {
			return Sample{r.Record.Status, true, r.Stats, r.Timing}
		}
	}
	e, _ := Inspect(ctx, files, 0) // with no time to ask again, it only tells why there was no answer
	return Sample{Status: e.Status}
}
