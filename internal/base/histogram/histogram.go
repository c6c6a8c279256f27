// Package histogram counts durations in a fixed amount of memory, for percentiles.
package histogram

import (
	"math"
	"math/bits"
	"time"
)

// Each power of two is cut into this many buckets of equal width.
const (
	stepBits = 7
	steps    = 1 << stepBits
)

// Histogram takes any duration, and never allocates. The zero value is empty.
// It is for one goroutine at a time.
type Histogram struct {
	buckets [(64 - stepBits) * steps]uint64
	count   uint64
	sum     float64 // nanoseconds; an integer would overflow in a long run at great depth
	max     time.Duration
}

// Add counts d. A negative one counts as 0.
func (h *Histogram) Add(d time.Duration) {
	d = max(d, 0)
	shift := max(bits.Len64(uint64(d))-1-stepBits, 0)
	h.buckets[shift*steps+int(d>>shift)]++
	h.count++
	h.sum += float64(d)
	h.max = max(h.max, d)
}

// top returns the longest duration in a bucket.
func top(bucket int) time.Duration {
	shift := max(bucket/steps-1, 0)
	return time.Duration(bucket-shift*steps)<<shift | (1<<shift - 1)
}

// Merge adds all that other has counted.
func (h *Histogram) Merge(other *Histogram) {
	for i, n := range &other.buckets {
		h.buckets[i] += n
	}
	h.count += other.count
	h.sum += other.sum
	h.max = max(h.max, other.max)
}

// Count returns the number of durations.
func (h *Histogram) Count() uint64 { return h.count }

// Mean returns the average, or 0 if there is none.
func (h *Histogram) Mean() time.Duration { return time.Duration(h.sum / float64(max(h.count, 1))) }

// Percentile returns the duration that p percent do not exceed, or 0 if there is
// none. It is never too low, and less than 1% too high.
func (h *Histogram) Percentile(p float64) time.Duration {
	want := rank(p, h.count)
	var seen uint64
	for i, n := range &h.buckets {
		if seen += n; seen >= want {
			return min(top(i), h.max)
		}
	}
	return h.max
}

// rank returns the place of percentile p among count sorted values, from 1.
func rank(p float64, count uint64) uint64 { return max(uint64(math.Ceil(p*float64(count)/100)), 1) }
