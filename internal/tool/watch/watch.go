// Package watch turns an attachment's counters into what it did in each interval.
package watch

import (
	"context"
	"time"

	"github.com/iserctl/iserctl/internal/attach"
	"github.com/iserctl/iserctl/internal/attach/counter"
)

// Run takes a sample at once and then one in each interval, and reports each
// interval. It ends after count reports, unless that is 0, or when ctx does.
func Run(ctx context.Context, interval time.Duration, count int, sample func(context.Context) (attach.Sample, error), report func(Report) error) error {
	var w watcher
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for n := 0; ; n++ {
		s, err := sample(ctx)
		switch {
		case ctx.Err() != nil:
			return nil
		case err != nil:
			return err
		}
		if r := w.next(s, time.Now()); n > 0 {
			if err := report(r); err != nil || n == count {
				return err
			}
		}
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return nil
		}
	}
}

// watcher remembers what the next sample is compared with.
type watcher struct {
	base   attach.Sample // the last that the process answered
	baseAt time.Time
	lastAt time.Time // of the last sample, answered or not
}

func (w *watcher) next(s attach.Sample, now time.Time) Report {
	r := Report{Time: now, State: s.State}
	switch {
	case !s.Answered:
	case !w.base.Answered && !s.Timing.Started.After(w.lastAt):
		// It was stopped when we began, so nothing tells its past from this interval.
	case startedOver(&w.base, &s):
		r.Restarted, r.Activity = true, between(&attach.Sample{}, &s, now.Sub(w.lastAt))
	default:
		r.Activity = between(&w.base, &s, now.Sub(w.baseAt))
	}
	if w.lastAt = now; s.Answered {
		w.base, w.baseAt = s, now
	}
	return r
}

// startedOver reports whether b counts from another zero than a. A restart keeps
// the process id, and an older version gives no time of its start.
func startedOver(a, b *attach.Sample) bool {
	shrunk := func(a, b counter.Stats) bool { return b.Reads < a.Reads || b.Writes < a.Writes }
	return !a.Timing.Started.Equal(b.Timing.Started) || a.PID != b.PID || shrunk(a.Stats, b.Stats)
}
