package metrics

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/iserctl/iserctl/internal/tool/scrub"
)

// scrubs is a prometheus.Collector for the last scrub of each LUN, attached or not.
// Dashboards and alerts rely on its names and labels.
type scrubs []scrub.Last

// Describe names nothing, which tells the registry that the series can come and go.
func (scrubs) Describe(chan<- *prometheus.Desc) {}

func (all scrubs) Collect(out chan<- prometheus.Metric) {
	for _, last := range all {
		m := series{out: out}.with("url", last.URL)
		m.gauge("scrub_last_run_time_seconds", "When the last scrub of the whole LUN ended, complete or not, in Unix time.", unixTime(last.Ended))
		m.gauge("scrub_last_exit_code", "The exit code of that scrub.", float64(last.Code))
		c := last.Complete
		if c == nil {
			continue
		}
		m.gauge("scrub_last_complete_time_seconds", "When the last complete scrub ended, in Unix time.", unixTime(c.Ended))
		m.gauge("scrub_duration_seconds", "How long the last complete scrub took.", c.Seconds)
		for verdict, n := range map[scrub.Verdict]uint64{scrub.Good: c.Good, scrub.Unprotected: c.Unprotected, scrub.Bad: c.Bad} {
			m.with("verdict", string(verdict)).gauge("scrub_blocks", "The blocks as the last complete scrub found them.", float64(n))
		}
		m.gauge("scrub_bad_blocks", "The bad blocks that it left, after any repair.", float64(c.Left))
		m.gauge("scrub_hole_blocks", "The blocks that it found in holes.", float64(c.InHoles))
		m.gauge("scrub_unprotected_allocated_blocks", "The unprotected blocks that it found outside holes.", float64(c.UnprotectedAllocated))
	}
}

func unixTime(t time.Time) float64 { return float64(t.UnixMilli()) / 1000 }
