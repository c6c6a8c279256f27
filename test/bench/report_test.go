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
		r.add(small, b, measurement{iops: 50})
		r.add(large, a, measurement{iops: rate})
		r.add(large, b, measurement{iops: 800})
	}
	var out strings.Builder
	if err := (plan{loads: []load{small, large}, contenders: []contender{a, b}}).report(&out, r); err != nil {
		t.Fatal(err)
	}
	got := strings.Join(strings.Fields(out.String()), " ")
	for _, want := range []string{
		"small a 400 IOPS 100..900 40.0 400.0 1.0 2.0 3.0",
		"large a 800 MiB/s 200..1800",
		"rate of a against small large geometric mean b 8.00 0.50 2.00",
	} {
		if !strings.Contains(got, want) {
			t.Errorf("the report lacks %q:\n%s", want, &out)
		}
	}
}
