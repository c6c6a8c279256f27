package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"time"
)

func lacksSPDK(with programs) string {
	if with.bdevperf == "" {
		return "name SPDK's bdevperf with \"make bench BDEVPERF=PATH\""
	}
	return ""
}

// The iSCSI module polls without a pause and uses no digests. Its only setting is the timeout, whose checks are turned off.
const spdkConfig = `{"subsystems": [{"subsystem": "bdev", "config": [
	{"method": "bdev_iscsi_set_options", "params": {"timeout_sec": 0}},
	{"method": "bdev_iscsi_create", "params": {"name": "disk", "initiator_iqn": "iqn.2026-12.test:spdk", "url": %q}}]}]}`

func runSPDK(ctx context.Context, s *site, l load, runtime time.Duration) (m measurement, err error) {
	core, _, err := twoCores()
	if err != nil {
		return m, err
	}
	target, url, err := s.startLUN(ctx, "iscsi", "--poll")
	if err != nil {
		return m, err
	}
	config := filepath.Join(s.dir, "spdk.json")
	if err := os.WriteFile(config, fmt.Appendf(nil, spdkConfig, url), 0o600); err != nil {
		return m, err
	}
	// It touches no device, and leaves no socket, lock, trace or core file outside the site.
	cmd := s.command(s.bdevperf, "--json", config, "--cpumask", fmt.Sprintf("[%d]", core), "--no-huge", "--mem-size", "512", "--no-pci",
		"--no-rpc-server", "--disable-cpumask-locks", "--num-trace-entries", "0", "--limit-coredump",
		"-w", l.pattern, "-o", strconv.Itoa(l.size), "-q", strconv.Itoa(l.depth), "-t", strconv.Itoa(int(runtime.Seconds())), "-l", "-H")
	// bdevperf writes zeroes, unless it makes new data for each write, which would slow it.
	// With -H its buffers come from malloc, which MALLOC_PERTURB_ has fill them once.
	cmd.Env = append(cmd.Env, "RUNTIME_DIRECTORY="+s.dir, "MALLOC_PERTURB_=90")
	return duel(ctx, target, cmd, runtime, readBdevperf)
}

// bdevperfReport finds the IOPS, the failures a second, and two percentiles.
var bdevperfReport = regexp.MustCompile(`(?s)Total +: +([\d.]+) +[\d.]+ +([\d.]+) .* 50\.0+% : +([\d.]+)us.* 99\.0+% : +([\d.]+)us`)

func readBdevperf(printed []byte) (m measurement, err error) {
	match := bdevperfReport.FindSubmatch(printed)
	if match == nil {
		return m, errors.New("its report has no total with latencies")
	}
	var failures float64
	for i, figure := range []*float64{&m.iops, &failures, &m.p50, &m.p99} {
		if *figure, err = strconv.ParseFloat(string(match[i+1]), 64); err != nil {
			return m, err
		}
	}
	if failures > 0 {
		return m, errors.New("requests failed")
	}
	return m, nil
}
