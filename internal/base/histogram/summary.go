package histogram

import "time"

// Summary is the figures that are reported of a histogram, all zero for an empty
// one. Scripts rely on its JSON form.
type Summary struct {
	Mean time.Duration `json:"mean"`
	P50  time.Duration `json:"p50"`
	P90  time.Duration `json:"p90"`
	P99  time.Duration `json:"p99"`
	P999 time.Duration `json:"p99_9"`
	Max  time.Duration `json:"max"`
}

// Summarize takes a *Histogram or a Snapshot.
func Summarize(h interface {
	Mean() time.Duration
	Percentile(float64) time.Duration
}) Summary {
	return Summary{h.Mean(), h.Percentile(50), h.Percentile(90), h.Percentile(99), h.Percentile(99.9), h.Percentile(100)}
}
