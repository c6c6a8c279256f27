package metrics

import (
	"fmt"
	"maps"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/iserctl/iserctl/internal/attach"
	"github.com/iserctl/iserctl/internal/attach/control"
	"github.com/iserctl/iserctl/internal/attach/counter"
	"github.com/iserctl/iserctl/internal/attach/record"
	"github.com/iserctl/iserctl/internal/base/histogram"
	"github.com/iserctl/iserctl/internal/base/printable"
	"github.com/iserctl/iserctl/iscsi/lun"
)

// Dashboards and alerts rely on the names, labels and buckets in this file.
const (
	prefix = "iserctl_"
	// The buckets double from the first to the last, which is 134 s: above the
	// default recovery timeout. An attachment's own buckets end at these too.
	firstBucket, lastBucket = 16 * time.Microsecond, 1 << 27 * time.Microsecond
)

var states = []record.State{
	record.Starting, record.Running, record.Recovering, record.Failed,
	record.Stopping, record.Stopped, record.Unresponsive, record.Dead,
}

// scrape is a prometheus.Collector for one look at all attachments.
type scrape []attach.Sample

// Describe names nothing, which tells the registry that the series can come and go.
func (scrape) Describe(chan<- *prometheus.Desc) {}

func (samples scrape) Collect(out chan<- prometheus.Metric) {
	series{out: out}.gauge("attachments", "Attachments, in any state.", float64(len(samples)))
	for _, s := range samples {
		if s.URL == "" { // its record is lost, and the labels must still be its own
			s.Device = s.Name()
		}
		attachment := series{out: out}.with("device", s.Device).with("url", s.URL)
		attachment.status(&s.Status)
		if s.Answered {
			attachment.counters(&s.Stats)
		}
		if !s.Timing.Started.IsZero() {
			attachment.timing(&s.Timing)
		}
	}
}

func (m series) status(s *record.Status) {
	m.gauge("up", "1 if the disk works, which is in the state running.", oneIf(s.State == record.Running))
	for _, state := range states {
		m.with("state", string(state)).gauge("state", "1 for the state that the attachment is in.", oneIf(s.State == state))
	}
	if s.BlockSize == 0 { // no login has succeeded
		return
	}
	m.with("provider", s.Provider).with("pi_type", fmt.Sprint(s.PIType)).with("identity", s.Identity).with("serial", s.Serial).
		gauge("attachment_info", "What is attached, and how.", 1)
	m.with("frontend", string(s.Frontend)).with("pi_from", s.PIFrom).
		gauge("attachment_frontend_info", "How the disk appears, and where its protection starts.", 1)
	m.gauge("size_bytes", "The size of the disk.", float64(s.Size))
	for _, p := range s.Paths {
		m.with("portal", p.Portal).gauge("path_up", "1 unless the path is down.", oneIf(p.State != lun.PathDown.String()))
		m.with("portal", p.Portal).gauge("path_active", "1 if the path carries I/O.", oneIf(p.State == lun.PathActive.String()))
	}
}

func (m series) counters(s *counter.Stats) {
	for _, c := range counter.Table {
		if value := float64(s.Get(c.Field)); c.Gauge {
			m.gauge(c.Name, c.Help, value)
		} else {
			m.counter(c.Name+"_total", c.Help, value)
		}
	}
}

func (m series) timing(t *control.Timing) {
	m.gauge("start_time_seconds", "When the counters were zero, in Unix time.", unixTime(t.Started))
	m.counter("pending_seconds_total", "Time that requests have been pending. Its rate is the mean depth.", t.PendingSeconds)
	for op, h := range map[string]histogram.Snapshot{"read": t.Read, "write": t.Write, "flush": t.Flush} {
		buckets := map[float64]uint64{}
		for top := firstBucket; top <= lastBucket; top *= 2 {
			buckets[float64(top.Microseconds())/1e6] = h.AtMost(top)
		}
		desc := m.with("op", op).desc("request_duration_seconds", "Latency of the requests that succeeded.")
		m.out <- prometheus.MustNewConstHistogram(desc, h.Count(), h.Seconds, buckets)
	}
}

func oneIf(yes bool) float64 {
	if yes {
		return 1
	}
	return 0
}

// series sends metrics that have the same labels.
type series struct {
	out    chan<- prometheus.Metric
	labels prometheus.Labels
}

// with adds a label. Any value will do: the library refuses only invalid UTF-8,
// which is escaped here, along with what a terminal would act on.
func (m series) with(name, value string) series {
	labels := prometheus.Labels{name: printable.Line(value)}
	maps.Copy(labels, m.labels)
	return series{m.out, labels}
}

func (m series) desc(name, help string) *prometheus.Desc {
	return prometheus.NewDesc(prefix+name, help, nil, m.labels)
}

func (m series) gauge(name, help string, value float64) {
	m.out <- prometheus.MustNewConstMetric(m.desc(name, help), prometheus.GaugeValue, value)
}

func (m series) counter(name, help string, value float64) {
	m.out <- prometheus.MustNewConstMetric(m.desc(name, help), prometheus.CounterValue, value)
}
