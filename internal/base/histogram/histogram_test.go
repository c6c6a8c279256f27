package histogram

import (
	"math"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"
)

var duration = rapid.Custom(func(t *rapid.T) time.Duration {
	return time.Duration(rapid.Int64Min(0).Draw(t, "bits") >> rapid.IntRange(0, 62).Draw(t, "shift"))
})

func TestPercentileIsAtMostOnePercentAboveTheSortedSample(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		sample := rapid.SliceOfN(duration, 1, 200).Draw(t, "sample")
		var parts [2]Histogram
		for i, d := range sample {
			parts[i%2].Add(d)
		}
		h := &parts[0]
		h.Merge(&parts[1])
		slices.Sort(sample)
		for _, p := range []int{1, 50, 90, 99, 100} {
			want := sample[(p*len(sample)+99)/100-1]
			if got := h.Percentile(float64(p)); got < want || got-want > want/100 {
				t.Fatalf("p%d is %d, want %d", p, got, want)
			}
		}
		if h.Percentile(100) != slices.Max(sample) || h.Count() != uint64(len(sample)) {
			t.Fatalf("the longest of %d is %d", h.Count(), h.Percentile(100))
		}
	})
}

func TestMeanCoversMergedHistograms(t *testing.T) {
	var a, b Histogram
	a.Add(1001)
	b.Add(2002)
	b.Add(6006)
	if a.Merge(&b); a.Mean() != 3003 {
		t.Errorf("the mean is %d", a.Mean())
	}
}

func TestEmptyHistogramGivesZeroes(t *testing.T) {
	var h Histogram
	if h.Mean() != 0 || h.Percentile(100) != 0 || h.Percentile(99) != 0 {
		t.Errorf("mean %v, max %v, p99 %v", h.Mean(), h.Percentile(100), h.Percentile(99))
	}
}

func TestExtremesHaveBuckets(t *testing.T) {
	var h Histogram
	h.Add(math.MinInt64)
	h.Add(math.MaxInt64)
	if low, high := h.Percentile(50), h.Percentile(100); low != 0 || high != math.MaxInt64 {
		t.Errorf("got %d and %d", low, high)
	}
}
