package watch

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/iserctl/iserctl/internal/attach"
	"github.com/iserctl/iserctl/internal/attach/control"
	"github.com/iserctl/iserctl/internal/attach/counter"
	"github.com/iserctl/iserctl/internal/attach/record"
	"github.com/iserctl/iserctl/internal/base/histogram"
)

var errGone = errors.New("no longer attached")

// play watches samples, which come two seconds apart.
func play(t *testing.T, count int, samples ...attach.Sample) (reports []Report, err error) {
	synctest.Test(t, func(t *testing.T) {
		err = Run(t.Context(), 2*time.Second, count, func(context.Context) (s attach.Sample, err error) {
			if len(samples) == 0 {
				return s, errGone
			}
			s, samples = samples[0], samples[1:]
			return s, nil
		}, func(r Report) error {
			reports = append(reports, r)
			return nil
		})
	})
	return reports, err
}

// after returns the sample of a process that started so many seconds into the watch.
func after(started int, reads uint64) attach.Sample {
	bubbleStart := time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)
	return attach.Sample{
		Status: record.Status{State: record.Running}, Answered: true, Stats: counter.Stats{Reads: reads},
		Timing: control.Timing{Started: bubbleStart.Add(time.Duration(started) * time.Second)},
	}
}

func TestRatesFollowTheCountersThroughAnyGap(t *testing.T) {
	stopped := attach.Sample{Status: record.Status{State: record.Stopped}}
	older := func(reads uint64) attach.Sample {
		return attach.Sample{Answered: true, Stats: counter.Stats{Reads: reads}}
	}
	for name, tc := range map[string]struct {
		samples []attach.Sample
		want    string
	}{
		"steady":               {[]attach.Sample{after(-9, 100), after(-9, 120), after(-9, 120)}, "10 0"},
		"restart":              {[]attach.Sample{after(-9, 100), after(1, 6), after(1, 10)}, "new 3 2"},
		"restart that is busy": {[]attach.Sample{after(-9, 100), after(1, 200)}, "new 100"},
		"stop":                 {[]attach.Sample{after(-9, 100), stopped, after(-9, 120)}, "- 5"},
		"takeover":             {[]attach.Sample{after(-9, 100), stopped, after(3, 20)}, "- new 10"},
		"stopped at first":     {[]attach.Sample{stopped, after(-9, 100), after(-9, 120)}, "- 10"},
		"dead at first":        {[]attach.Sample{stopped, after(1, 20)}, "new 10"},
		"older version":        {[]attach.Sample{older(100), older(120), older(4), after(5, 8)}, "10 new 2 new 4"},
	} {
		reports, err := play(t, 0, tc.samples...)
		var got []string
		for _, r := range reports {
			if r.Restarted {
				got = append(got, "new")
			}
			if r.Activity == nil {
				got = append(got, "-")
			} else {
				got = append(got, fmt.Sprint(r.Read.IOPS))
			}
		}
		if strings.Join(got, " ") != tc.want || !errors.Is(err, errGone) {
			t.Errorf("%s: got %q and %v, want %s", name, got, err, tc.want)
		}
	}
}

func TestLineShowsOnlyItsInterval(t *testing.T) {
	from, to := after(-9, 10), after(-9, 210)
	from.Timing.Read = histogram.Snapshot{Counts: map[time.Duration]uint64{time.Minute: 10}}
	to.Timing.Read = histogram.Snapshot{Counts: map[time.Duration]uint64{time.Minute: 10, 80 * time.Microsecond: 200}}
	to.Timing.Write = histogram.Snapshot{Counts: map[time.Duration]uint64{2560 * time.Microsecond: 7, 3 * time.Second: 1}}
	from.Timing.PendingSeconds, to.Timing.PendingSeconds = 600, 607
	from.Stats = counter.Stats{Reads: 10, ReadBytes: 1 << 20, Errors: 1, Reconnects: 1, PIBlocksVerified: 1, PIBlocksUnchecked: 1, PIBlocksFailed: 1}
	to.Stats = counter.Stats{
		Reads: 210, Writes: 8, ReadBytes: 4 << 20, WriteBytes: 1 << 20,
		Errors: 2, Reconnects: 3, PIBlocksVerified: 4, PIBlocksUnchecked: 5, PIBlocksFailed: 6,
	}
	reports, err := play(t, 1, from, to, to)
	if err != nil || len(reports) != 1 {
		t.Fatalf("got %v and %v", reports, err)
	}
	line := reports[0].Line()
	if want := strings.Fields("100 4 1.5 0.5 80us 2.6ms 3.0s 3.5 1 2 3 4 5 running"); !slices.Equal(strings.Fields(line)[1:], want) {
		t.Errorf("got %s, want %s", line, want)
	}
	if strings.Index(line, "running") != strings.Index(Header(), "STATE") {
		t.Errorf("the columns are out of line:\n%s\n%s", Header(), line)
	}
}
