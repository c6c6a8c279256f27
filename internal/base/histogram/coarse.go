package histogram

import (
	"math/bits"
	"time"
)

const (
	coarseStepBits = 4
	coarseSteps    = 1 << coarseStepBits
	// coarseBits of microseconds are 19 hours.
	coarseBits = 36
)

// Coarse counts whole microseconds, to within a sixteenth. It is small enough to
// be copied under a lock that I/O waits for. Each power of two ends a bucket.
// The zero value is empty. It is for one goroutine at a time.
type Coarse struct {
	buckets [(coarseBits - coarseStepBits + 1) * coarseSteps]uint64
	sum     uint64
}

// Add counts a duration. One that is out of range goes into the nearest bucket.
func (c *Coarse) Add(micros int64) {
	below := uint64(min(max(micros, 1), 1<<coarseBits) - 1)
	shift := max(bits.Len64(below)-1-coarseStepBits, 0)
	c.buckets[shift*coarseSteps+int(below>>shift)]++
	c.sum += uint64(max(micros, 0))
}

// AddTo adds what c has counted to s.
func (c *Coarse) AddTo(s *Snapshot) {
	if s.Counts == nil {
		s.Counts = map[time.Duration]uint64{}
	}
	for i, n := range &c.buckets {
		if n > 0 {
			shift := max(i/coarseSteps-1, 0)
			s.Counts[time.Duration(i-shift*coarseSteps+1)<<shift*time.Microsecond] += n
		}
	}
	s.Seconds += float64(c.sum) / 1e6
}
