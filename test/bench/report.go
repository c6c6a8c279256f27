package main

import (
	"fmt"
	"io"
	"math"
	"runtime"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/prometheus/procfs"
)

// results holds one measurement a round, by the names of the load and the contender.
type results map[[2]string][]measurement

func (r results) add(l load, c contender, m measurement) {
	key := [2]string{l.name, c.name}
	r[key] = append(r[key], m)
}

// sorted returns one figure from each round.
func (r results) sorted(l load, c contender, figure func(measurement) float64) (values []float64) {
	for _, m := range r[[2]string{l.name, c.name}] {
		values = append(values, figure(m))
	}
	slices.Sort(values)
	return values
}

func median(sorted []float64) float64 { return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2 }

func iops(m measurement) float64 { return m.iops }

func (p plan) report(out io.Writer, g group, r results) error {
	fmt.Fprintf(out, "\n%s, on %d MiB in %s; %d cores of %s\n", g.title, diskSize>>20, p.parent, runtime.NumCPU(), cpuModel())
	fmt.Fprintf(out, "Medians of %d rounds of %v. %s\n\n", p.rounds, p.runtime, g.method)
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, c := range g.contenders {
		fmt.Fprintf(w, "%v\t%s\n", c, c.about)
	}
	fmt.Fprintln(w, "\nload\tcontender\trate\tlowest..highest\tp50 µs\tp99 µs\tCPU µs/IO\tidle MiB\tpeak MiB")
	for _, l := range p.loads {
		for _, c := range g.contenders {
			r.row(w, l, c)
		}
	}
	if len(g.pairs) > 0 {
		p.compare(w, r, g.pairs, "rate, above 1 is better", iops)
		p.compare(w, r, g.pairs, "p99, below 1 is better", func(m measurement) float64 { return m.p99 })
		p.compare(w, r, g.pairs, "CPU per I/O, below 1 is better", func(m measurement) float64 { return m.cpuPerIO })
	}
	return w.Flush()
}

func (r results) row(w io.Writer, l load, c contender) {
	unit, scale := "IOPS", 1.0
	if l.size >= 1<<20 {
		unit, scale = "MiB/s", float64(l.size)/(1<<20)
	}
	rates := r.sorted(l, c, iops)
	fmt.Fprintf(w, "%v\t%v\t%.0f %s\t%.0f..%.0f", l, c, median(rates)*scale, unit, rates[0]*scale, rates[len(rates)-1]*scale)
	for _, figure := range []func(measurement) float64{
		func(m measurement) float64 { return m.p50 },
		func(m measurement) float64 { return m.p99 },
		func(m measurement) float64 { return m.cpuPerIO },
		func(m measurement) float64 { return m.idleMiB },
		func(m measurement) float64 { return m.peakMiB },
	} {
		fmt.Fprintf(w, "\t%.1f", median(r.sorted(l, c, figure)))
	}
	fmt.Fprintln(w)
}

// compare prints the ratio of a figure's medians, for each pair and load.
func (p plan) compare(w io.Writer, r results, pairs []pair, name string, figure func(measurement) float64) {
	fmt.Fprintf(w, "\n%s\t%s\tgeometric mean\n", name, strings.ReplaceAll(names(p.loads), ",", "\t"))
	for _, two := range pairs {
		fmt.Fprintf(w, "%s to %s", two[0], two[1])
		product := 1.0
		for _, l := range p.loads {
			ratio := median(r.sorted(l, contender{name: two[0]}, figure)) / median(r.sorted(l, contender{name: two[1]}, figure))
			product *= ratio
			fmt.Fprintf(w, "\t%.2f", ratio)
		}
		fmt.Fprintf(w, "\t%.2f\n", math.Pow(product, 1/float64(len(p.loads))))
	}
}

func cpuModel() string {
	if proc, err := procfs.NewDefaultFS(); err == nil {
		if cpus, _ := proc.CPUInfo(); len(cpus) > 0 && cpus[0].ModelName != "" {
			return cpus[0].ModelName
		}
	}
	return runtime.GOARCH
}
