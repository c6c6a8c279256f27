package bench

import (
	"fmt"
	"time"

	"github.com/iserctl/iserctl/internal/base/histogram"
)

// Result is a load and what was measured under it.
type Result struct {
	Pattern   string  `json:"pattern"`
	BlockSize int64   `json:"block_size"`
	Depth     int     `json:"depth"`
	Queues    int     `json:"queues"`
	Seconds   float64 `json:"seconds"`
	Complete  bool    `json:"complete"` // neither an error nor a signal cut it short
	Read      Side    `json:"read"`
	Write     Side    `json:"write"`
}

// Side is the reads or the writes that succeeded.
type Side struct {
	IOs       uint64            `json:"ios"`
	IOPS      float64           `json:"iops"`
	MiBPerSec float64           `json:"mib_per_s"`
	Latency   histogram.Summary `json:"latency_ns"` // from submission to completion
}

func newResult(l Load, elapsed time.Duration, complete bool, reads, writes *histogram.Histogram) *Result {
	side := func(h *histogram.Histogram) Side {
		iops := float64(h.Count()) / max(elapsed, 1).Seconds()
		return Side{
			IOs: h.Count(), IOPS: iops, MiBPerSec: iops * float64(l.BlockSize) / (1 << 20),
			Latency: histogram.Summarize(h),
		}
	}
	return &Result{
		Pattern: l.Pattern, BlockSize: int64(l.BlockSize), Depth: l.Depth, Queues: l.Queues,
		Seconds: elapsed.Seconds(), Complete: complete, Read: side(reads), Write: side(writes),
	}
}

// Rows returns a table with a row for each side that did any I/O.
func (r *Result) Rows() [][]any {
	rows := [][]any{{"OP", "I/Os", "IOPS", "MiB/s", "MEAN", "P50", "P90", "P99", "P99.9", "MAX"}}
	add := func(name string, s Side) {
		if s.IOs == 0 {
			return
		}
		row, l := []any{name, s.IOs, fmt.Sprintf("%.0f", s.IOPS), fmt.Sprintf("%.1f", s.MiBPerSec)}, s.Latency
		for _, d := range []time.Duration{l.Mean, l.P50, l.P90, l.P99, l.P999, l.Max} {
			row = append(row, threeDigits(d))
		}
		rows = append(rows, row)
	}
	add("read", r.Read)
	add("write", r.Write)
	return rows
}

func threeDigits(d time.Duration) time.Duration {
	unit := time.Nanosecond
	for d/unit >= 1000 {
		unit *= 10
	}
	return d.Round(unit)
}
