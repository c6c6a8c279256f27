package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strconv"
	"time"

	"github.com/iserctl/iserctl/internal/tool/bench"
	"github.com/iserctl/iserctl/test/internal/fio"
)

const diskSize = 256 << 20

// A load is one job, with fio's name for its pattern.
type load struct {
	name, pattern string
	size, depth   int
}

func (l load) String() string { return l.name }

var loads = []load{
	{"read-4k-1", "randread", 4 << 10, 1},
	{"read-4k-32", "randread", 4 << 10, 32},
	{"write-4k-32", "randwrite", 4 << 10, 32},
	{"read-1m-8", "read", 1 << 20, 8},
	{"write-1m-8", "write", 1 << 20, 8},
}

// fio runs l on the site's socket.
func (s *site) fio(ctx context.Context, l load, args ...string) (fio.Side, error) {
	output := filepath.Join(s.dir, "fio.json")
	cmd := exec.CommandContext(ctx, "fio", append([]string{"--name=" + l.name, "--thread", "--ioengine=nbd",
		"--uri=nbd+unix:///?socket=" + s.socket(), "--rw=" + l.pattern, "--bs=" + strconv.Itoa(l.size),
		"--iodepth=" + strconv.Itoa(l.depth), "--size=" + strconv.Itoa(diskSize), "--norandommap",
		"--lat_percentiles=1", "--percentile_list=50:99", "--output-format=json", "--output=" + output}, args...)...)
	if out, err := cmd.CombinedOutput(); err != nil {
		return fio.Side{}, fmt.Errorf("fio: %w\n%s", err, out)
	}
	jobs, err := fio.ReadReport(output, 1)
	switch {
	case err != nil:
		return fio.Side{}, err
	case jobs[0].Read.IOs > 0:
		return jobs[0].Read, nil
	case jobs[0].Write.IOs > 0:
		return jobs[0].Write, nil
	}
	return fio.Side{}, errors.New("fio did no I/O")
}

// A measurement is the outcome of one run. Its CPU time and memory are those of the initiator, or of what stands in its place.
type measurement struct {
	ios, iops          float64
	p50, p99, cpuPerIO float64 // microseconds
	idleMiB, peakMiB   float64
	targetCPUPerIO     float64 // only the part "queues" measures it
}

// A server starts what serves the disk on the site's socket, and returns that process.
type server func(context.Context, *site) (*exec.Cmd, error)

// underFio runs a load on the NBD server that start returns.
func underFio(start server) turn {
	return func(ctx context.Context, s *site, l load, runtime time.Duration) (m measurement, err error) {
		server, err := start(ctx, s)
		if err != nil {
			return m, err
		}
		watch, err := watchUsage(server.Process.Pid, residentMiB)
		if err != nil {
			return m, err
		}
		side, err := s.fio(ctx, l, "--time_based", "--runtime="+strconv.Itoa(int(runtime.Seconds())))
		used, usageErr := watch()
		if err = errors.Join(err, usageErr); err != nil {
			return m, err
		}
		return measurement{
			iops:     side.IOPS,
			p50:      side.Latency.Percentile["50.000000"] / 1e3,
			p99:      side.Latency.Percentile["99.000000"] / 1e3,
			cpuPerIO: used.cpu.Seconds() * 1e6 / float64(side.IOs),
			idleMiB:  used.idleMiB,
			peakMiB:  used.peakMiB,
		}, nil
	}
}

// flags describes l to "iserctl bench" or loadgen.
func (l load) flags(runtime time.Duration) []string {
	return []string{"--pattern", l.pattern, "--block-size", strconv.Itoa(l.size), "--depth", strconv.Itoa(l.depth), "--duration", runtime.String()}
}

// readResult takes the rate and the latencies from what either of those printed.
func readResult(printed []byte) (measurement, error) {
	var result bench.Result
	if err := json.Unmarshal(printed, &result); err != nil {
		return measurement{}, fmt.Errorf("%w in %q", err, printed)
	}
	for _, side := range []bench.Side{result.Read, result.Write} {
		if side.IOs > 0 {
			return measurement{ios: float64(side.IOs), iops: side.IOPS, p50: side.Latency.P50.Seconds() * 1e6, p99: side.Latency.P99.Seconds() * 1e6}, nil
		}
	}
	return measurement{}, errors.New("the load did no I/O")
}
