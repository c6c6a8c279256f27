package histogram

import (
	"maps"
	"math"
	"slices"
	"time"
)

// Snapshot is a histogram that names its own buckets, so that one version of the
// program can read another's. Its methods do not change it.
type Snapshot struct {
	// Counts has the buckets that are in use, each under the longest duration in it.
	Counts  map[time.Duration]uint64 `json:"counts"`
	Seconds float64                  `json:"seconds"` // the sum of the durations
}

// Since returns what was counted after earlier.
func (s Snapshot) Since(earlier Snapshot) Snapshot {
	added := Snapshot{map[time.Duration]uint64{}, max(s.Seconds-earlier.Seconds, 0)}
	for top, n := range s.Counts {
		if before := earlier.Counts[top]; n > before {
			added.Counts[top] = n - before
		}
	}
	return added
}

// Plus returns what s and other have counted together.
func (s Snapshot) Plus(other Snapshot) Snapshot {
	both := Snapshot{map[time.Duration]uint64{}, s.Seconds + other.Seconds}
	maps.Copy(both.Counts, s.Counts)
	for top, n := range other.Counts {
		both.Counts[top] += n
	}
	return both
}

// Count returns the number of durations.
func (s Snapshot) Count() uint64 { return s.AtMost(math.MaxInt64) }

// AtMost returns the number of durations in the buckets up to limit.
func (s Snapshot) AtMost(limit time.Duration) (count uint64) {
	for top, n := range s.Counts {
		if top <= limit {
			count += n
		}
	}
	return count
}

// Mean returns the average, or 0 if there is none.
func (s Snapshot) Mean() time.Duration {
	return time.Duration(math.Round(s.Seconds * float64(time.Second) / float64(max(s.Count(), 1))))
}

// Percentile returns the end of the bucket that p percent do not go beyond, or 0
// if there is none.
func (s Snapshot) Percentile(p float64) time.Duration {
	want := rank(p, s.Count())
	var seen uint64
	for _, top := range slices.Sorted(maps.Keys(s.Counts)) {
		if seen += s.Counts[top]; seen >= want {
			return top
		}
	}
	return 0
}
