//go:build guest

package main

import (
	"flag"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"text/tabwriter"
	"time"

	"github.com/iserctl/iserctl/test/internal/fio"
	"github.com/iserctl/iserctl/test/internal/harness"
	"github.com/iserctl/iserctl/test/internal/peer"
)

// The large loads are smaller than on the host, because LIO hangs up on a write whose data takes 3 s.
var guestLoads = append(loads[:3:3], load{"read-256k-4", "read", 256 << 10, 4}, load{"write-256k-4", "write", 256 << 10, 4})

var (
	guestRounds  = flag.Int("guest-rounds", 5, "how many times each load runs on each device")
	guestRuntime = flag.Duration("guest-runtime", 1500*time.Millisecond, "how long each of those runs takes")
)

// A device is a contender that is attached.
type device struct {
	contender
	path string
}

// lioOnRXE starts a LIO with one LUN on soft RoCE.
func lioOnRXE(b *testing.B) (portal, target string) {
	image := harness.New(b).Path("lio.img")
	check(b, os.WriteFile(image, harness.Random(1, 32<<20), 0o600))
	lio := peer.StartLIO(b, peer.FileStore(b, image))
	return lio.AddPortal(peer.RXE(b)), lio.Name
}

// attach logs in from a rig and under an initiator name of its own, so that no session is taken for another.
// The kernel may have the LUN too: its data does not matter here.
func attach(b *testing.B, name, portal, target string, args ...string) *harness.Attachment {
	args = append(args, "--initiator-name", peer.Initiator+"-"+name, "--recovery-timeout", "0", "--force")
	return harness.New(b).LoginDevice("iser://"+portal+"/"+target+"/0", args...)
}

// BenchmarkBesideTheKernel is "make bench-guest": iserctl's two kinds of device and ib_iser
// take turns on one LUN of LIO, over soft RoCE.
func BenchmarkBesideTheKernel(b *testing.B) {
	portal, target := lioOnRXE(b)
	peer.StartKernel(b)
	compare(b,
		device{contender{name: "ib_iser"}, peer.KernelLogin(b, portal, target)},
		device{contender{name: "ublk"}, attach(b, "ublk", portal, target, "--ublk").Device},
		device{contender{name: "nbd"}, attach(b, "nbd", portal, target).Device})
}

// compare measures the devices, and prints how each does against the first.
func compare(b *testing.B, devices ...device) {
	all := results{}
	for round := range *guestRounds {
		fmt.Printf("round %d of %d\n", round+1, *guestRounds)
		// One fio runs the whole round, since it takes seconds to start.
		var jobs []string
		for _, l := range guestLoads {
			for turn := range devices {
				d := devices[(round+turn)%len(devices)]
				jobs = append(jobs, fioJob(d.name, d.path, l)...)
			}
		}
		for i, job := range runFio(b, len(guestLoads)*len(devices), jobs) {
			side := busySide(job)
			all.add(guestLoads[i/len(devices)], contender{name: job.Name},
				measurement{iops: side.IOPS, p50: side.Latency.Percentile["50.000000"] / 1e3, p99: side.Latency.Percentile["99.000000"] / 1e3})
		}
	}

	fmt.Printf("\nfio on one LUN of LIO over soft RoCE, no PI; in a guest with %d cores of %s\n", runtime.NumCPU(), cpuModel())
	fmt.Printf("Medians of %d rounds of %v.\n\n", *guestRounds, *guestRuntime)
	w := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(w, "load\tdevice\tIOPS\tlowest..highest\tMiB/s\tp50 µs\tp99 µs")
	for _, l := range guestLoads {
		for _, d := range devices {
			rates := all.sorted(l, d.contender, iops)
			fmt.Fprintf(w, "%v\t%v\t%.0f\t%.0f..%.0f\t%.1f\t%.0f\t%.0f\n", l, d, median(rates), rates[0], rates[len(rates)-1],
				median(rates)*float64(l.size)/(1<<20),
				median(all.sorted(l, d.contender, func(m measurement) float64 { return m.p50 })),
				median(all.sorted(l, d.contender, func(m measurement) float64 { return m.p99 })))
		}
	}
	fmt.Fprintf(w, "\nrate against %v\t%s\tgeometric mean\tin single rounds\n", devices[0], strings.ReplaceAll(names(guestLoads), ",", "\t"))
	for _, d := range devices[1:] {
		printRatios(w, all, d.contender, devices[0].contender)
	}
	w.Flush()
}

// printRatios prints the ratios of the median rates and their geometric mean, and the range of that mean over the rounds.
func printRatios(w io.Writer, all results, c, base contender) {
	root, mean, rounds := 1/float64(len(guestLoads)), 1.0, slices.Repeat([]float64{1}, *guestRounds)
	fmt.Fprint(w, c)
	for _, l := range guestLoads {
		ratio := median(all.sorted(l, c, iops)) / median(all.sorted(l, base, iops))
		fmt.Fprintf(w, "\t%.2f", ratio)
		mean *= math.Pow(ratio, root)
		for i := range rounds {
			rounds[i] *= math.Pow(all[[2]string{l.name, c.name}][i].iops/all[[2]string{l.name, base.name}][i].iops, root)
		}
	}
	fmt.Fprintf(w, "\t%.2f\t%.2f..%.2f\n", mean, slices.Min(rounds), slices.Max(rounds))
}

func fioJob(name, path string, l load) []string {
	return []string{"--name=" + name, "--stonewall", "--filename=" + path, "--rw=" + l.pattern, fmt.Sprint("--bs=", l.size), fmt.Sprint("--iodepth=", l.depth)}
}

// runFio runs that many jobs, one after the other.
func runFio(b *testing.B, count int, jobs []string) []fio.Job {
	report := filepath.Join(b.TempDir(), "fio.json")
	harness.Tool(b, "fio", append([]string{"--output-format=json", "--output=" + report, "--thread", "--ioengine=libaio", "--direct=1", "--norandommap",
		"--time_based", fmt.Sprintf("--runtime=%dms", guestRuntime.Milliseconds()), "--lat_percentiles=1", "--percentile_list=50:99"}, jobs...)...)
	done, err := fio.ReadReport(report, count)
	check(b, err)
	return done
}

func busySide(job fio.Job) fio.Side {
	if job.Read.IOs == 0 {
		return job.Write
	}
	return job.Read
}
