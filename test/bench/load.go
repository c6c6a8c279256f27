package main

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strconv"
	"time"

	"github.com/iserctl/iserctl/test/internal/fio"
)

const diskSize = 256 << 20

// A load is one fio job.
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

// A measurement is the outcome of one run. Its CPU time and memory are those of the process that serves NBD.
type measurement struct {
	iops               float64
	p50, p99, cpuPerIO float64 // microseconds
	idleMiB, peakMiB   float64
}

// measure starts the contender afresh, so that no run inherits another's state, and runs the load on it.
func (s *site) measure(ctx context.Context, c contender, l load, runtime time.Duration) (m measurement, err error) {
	defer s.stopAll(&err)
	server, err := c.start(ctx, s)
	if err != nil {
		return m, err
	}
	watch, err := watchUsage(server.Process.Pid)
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
