package histogram

import (
	"math"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"
)

var micros = rapid.Custom(func(t *rapid.T) int64 {
	return 1 + rapid.Int64Range(0, 1<<coarseBits-1).Draw(t, "bits")>>rapid.IntRange(0, coarseBits).Draw(t, "shift")
})

func snapshotAfter(c *Coarse, sample ...int64) (s Snapshot) {
	for _, n := range sample {
		c.Add(n)
	}
	c.AddTo(&s)
	return s
}

func TestPercentilesOfAnIntervalAreAtMostASixteenthTooHigh(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var c Coarse
		before := snapshotAfter(&c, rapid.SliceOf(micros).Draw(t, "before")...)
		sample := rapid.SliceOfN(micros, 1, 200).Draw(t, "sample")
		s := snapshotAfter(&c, sample...).Since(before)
		slices.Sort(sample)
		for _, p := range []int{1, 50, 90, 99, 100} {
			want := time.Duration(sample[(p*len(sample)+99)/100-1]) * time.Microsecond
			if got := s.Percentile(float64(p)); got < want || got-want > want/16 {
				t.Fatalf("p%d is %v, want %v", p, got, want)
			}
		}
	})
}

func TestCountUpToAPowerOfTwoIsExact(t *testing.T) {
	for bit := 1; bit < coarseBits; bit++ {
		edge := int64(1) << bit
		s := snapshotAfter(new(Coarse), edge-1, edge, edge+1)
		if got := s.AtMost(time.Duration(edge) * time.Microsecond); got != 2 {
			t.Errorf("%d of three are at most %d µs", got, edge)
		}
	}
}

func TestCoarseCountsWhatIsOutOfRange(t *testing.T) {
	s := snapshotAfter(new(Coarse), math.MinInt64, 0, math.MaxInt64)
	if low, high := s.Percentile(50), s.Percentile(100); low != time.Microsecond || high != 1<<coarseBits*time.Microsecond {
		t.Errorf("got %v and %v", low, high)
	}
}

func TestSumOfSnapshotsHasTheMeanOfBoth(t *testing.T) {
	a, b := snapshotAfter(new(Coarse), 100), snapshotAfter(new(Coarse), 100, 700)
	if both := a.Plus(b); both.Mean() != 300*time.Microsecond || both.Count() != 3 || a.Count() != 1 {
		t.Errorf("%v and %v make %v", a, b, both)
	}
	if none := a.Since(a); none.Mean() != 0 || none.Percentile(50) != 0 {
		t.Errorf("nothing was added, but got %v", none)
	}
}
