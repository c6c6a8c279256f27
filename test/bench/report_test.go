package main

import (
	"strings"
	"testing"
)

func TestReportGivesMediansSpreadAndGeometricMean(t *testing.T) {
	small, large := load{name: "small", size: 4096}, load{name: "large", size: 2 << 20}
	a, b := contender{name: "a"}, contender{name: "b"}
	r := results{}
	for _, rate := range []float64{900, 100, 300, 500} {
		r.add(small, a, measurement{iops: rate, p50: rate / 10, p99: rate, cpuPerIO: 1, idleMiB: 2, peakMiB: 3})
		r.add(small, b, measurement{iops: 50, p99: 1600, cpuPerIO: 4})
		r.add(large, a, measurement{iops: rate, p99: 30, cpuPerIO: 9})
		r.add(large, b, measurement{iops: 800, p99: 30, cpuPerIO: 1})
	}
	var out strings.Builder
	if err := (plan{loads: []load{small, large}}).report(&out, group{contenders: []contender{a, b}, pairs: []pair{{"a", "b"}}}, r); err != nil {
		t.Fatal(err)
	}
	got := strings.Join(strings.Fields(out.String()), " ")
	for _, want := range []string{
		"small a 400 IOPS 100..900 40.0 400.0 1.0 2.0 3.0",
		"large a 800 MiB/s 200..1800",
		"rate, above 1 is better small large geometric mean a to b 8.00 0.50 2.00",
		"p99, below 1 is better small large geometric mean a to b 0.25 1.00 0.50",
		"CPU per I/O, below 1 is better small large geometric mean a to b 0.25 9.00 1.50",
	} {
		if !strings.Contains(got, want) {
			t.Errorf("the report lacks %q:\n%s", want, &out)
		}
	}
}
