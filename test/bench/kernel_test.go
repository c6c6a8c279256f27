//go:build guest

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"text/tabwriter"

	"github.com/iserctl/iserctl/test/internal/fio"
	"github.com/iserctl/iserctl/test/internal/harness"
	"github.com/iserctl/iserctl/test/internal/peer"
)

// The large loads are smaller than on the host, because LIO hangs up on a write whose data takes 3 s.
var guestLoads = append(loads[:3:3], load{"read-256k-4", "read", 256 << 10, 4}, load{"write-256k-4", "write", 256 << 10, 4})

// BenchmarkBesideTheKernel is "make bench-guest": iserctl and ib_iser take turns on one LUN of LIO, over soft RoCE.
func BenchmarkBesideTheKernel(b *testing.B) {
	const rounds, seconds, size = 3, 3, 32 << 20
	r := harness.New(b)
	image, report := r.Path("lio.img"), r.Path("fio.json")
	if err := os.WriteFile(image, harness.Random(1, size), 0o600); err != nil {
		b.Fatal(err)
	}
	lio := peer.StartLIO(b, peer.FileStore(b, image))
	portal := lio.AddPortal(peer.RXE(b))
	peer.StartKernel(b)
	ours, kernel := contender{name: "iserctl"}, contender{name: "ib_iser"}
	devices := map[string]string{
		// With a name of its own, iserctl cannot be taken for the kernel's session.
		ours.name:   r.LoginDevice("iser://"+portal+"/"+lio.Name+"/0", "--initiator-name", peer.Initiator+"-2", "--recovery-timeout", "0").Device,
		kernel.name: peer.KernelLogin(b, portal, lio.Name),
	}
	both := []contender{ours, kernel}

	all := results{}
	for round := range rounds {
		fmt.Printf("round %d of %d\n", round+1, rounds)
		// One fio runs the whole round, since it takes seconds to start.
		args := []string{"--output-format=json", "--output=" + report, "--thread", "--ioengine=libaio", "--direct=1", "--norandommap",
			"--time_based", fmt.Sprint("--runtime=", seconds), "--lat_percentiles=1", "--percentile_list=50"}
		for _, l := range guestLoads {
			for turn := range both {
				c := both[(round+turn)%len(both)]
				args = append(args, "--name="+c.name, "--stonewall", "--filename="+devices[c.name], "--rw="+l.pattern,
					fmt.Sprint("--bs=", l.size), fmt.Sprint("--iodepth=", l.depth))
			}
		}
		harness.Tool(b, "fio", args...)
		jobs, err := fio.ReadReport(report, len(guestLoads)*len(both))
		if err != nil {
			b.Fatal(err)
		}
		for i, job := range jobs {
			side := job.Read
			if side.IOs == 0 {
				side = job.Write
			}
			all.add(guestLoads[i/len(both)], contender{name: job.Name}, measurement{iops: side.IOPS, p50: side.Latency.Percentile["50.000000"] / 1e3})
		}
	}

	fmt.Printf("\nfio on %s and %s, one LUN of LIO over soft RoCE, no PI; in a guest with 2 cores of %s\n",
		filepath.Base(devices[ours.name]), filepath.Base(devices[kernel.name]), cpuModel())
	fmt.Printf("Medians of %d rounds of %d s.\n\n", rounds, seconds)
	w := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, "load\tinitiator\tIOPS\tlowest..highest\tMiB/s\tp50 µs")
	for _, l := range guestLoads {
		for _, c := range both {
			rates, p50 := all.sorted(l, c, iops), all.sorted(l, c, func(m measurement) float64 { return m.p50 })
			fmt.Fprintf(w, "%v\t%v\t%.0f\t%.0f..%.0f\t%.1f\t%.0f\n", l, c, median(rates), rates[0], rates[rounds-1],
				median(rates)*float64(l.size)/(1<<20), median(p50))
		}
	}
	plan{loads: guestLoads, contenders: both}.ratios(w, all, both[0], both[1:], "rate", iops)
	w.Flush()
}
