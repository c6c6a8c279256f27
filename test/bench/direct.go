package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"time"
)

var direct = group{
	title:   "Without a front end",
	method:  "The target is ours, with --poll. It has one core and the initiator another.\nCPU time and resident memory are the initiator's, with its load generator.",
	runtime: 2 * time.Second,
	contenders: []contender{
		ourBench("tcp-poll", "iserctl bench --poll over TCP, no PI", "iscsi", "--poll"),
		ourBench("iser-poll", "iserctl bench --poll over iSER, PI type 1 checked at both ends", "iser", "--poll"),
		ourBench("tcp", "tcp-poll without --poll", "iscsi"),
		ourBench("iser", "iser-poll without --poll", "iser"),
		{name: "spdk", about: "SPDK's bdevperf over TCP, no PI", run: runSPDK, lacks: lacksSPDK},
		{name: "libiscsi", about: "a polling loop over libiscsi and TCP, no PI", run: runLibiscsi},
		{name: "echo", about: "a polling TCP echo of the same bytes, with no protocol and no disk", run: runEcho},
	},
	pairs: []pair{{"tcp-poll", "spdk"}, {"iser-poll", "spdk"}, {"tcp", "spdk"}, {"iser", "spdk"},
		{"tcp-poll", "libiscsi"}, {"iser-poll", "libiscsi"}, {"tcp-poll", "echo"}, {"iser-poll", "echo"}, {"tcp-poll", "tcp"}, {"iser-poll", "iser"}},
}

// startLUN serves the disk with PI over iSER, or the plain one over TCP, as scheme says.
func (s *site) startLUN(ctx context.Context, scheme string, more ...string) (target *exec.Cmd, url string, err error) {
	args := []string{"target", "--listen", "127.0.0.1:0", "--size", strconv.Itoa(diskSize)}
	if scheme == "iser" {
		args = append(args, "--lun", s.protected(), "--pi-type", "1")
	} else {
		args = append(args, "--lun", s.plain(), "--pi-type", "0", "--tcp-listen", "127.0.0.1:0")
	}
	return s.listen(ctx, scheme, s.iserctl, append(args, more...)...)
}

func ourBench(name, about, scheme string, more ...string) contender {
	piMode := map[string]string{"iser": "require", "iscsi": "off"}[scheme]
	return contender{name: name, about: about, ours: true, lacks: needsFlag("target", "--poll"),
		run: func(ctx context.Context, s *site, l load, runtime time.Duration) (measurement, error) {
			target, url, err := s.startLUN(ctx, scheme, "--poll")
			if err != nil {
				return measurement{}, err
			}
			args := append([]string{"bench", url, "--json", "--destroy-data", "--pi", piMode}, more...)
			return duel(ctx, target, s.command(s.iserctl, append(args, l.flags(runtime)...)...), runtime, readResult)
		}}
}

func runLibiscsi(ctx context.Context, s *site, l load, runtime time.Duration) (measurement, error) {
	target, url, err := s.startLUN(ctx, "iscsi", "--poll")
	if err != nil {
		return measurement{}, err
	}
	return duel(ctx, target, s.command(s.loadgen, l.forLoadgen(runtime, "libiscsi", url)...), runtime, readResult)
}

func runEcho(ctx context.Context, s *site, l load, runtime time.Duration) (measurement, error) {
	server, url, err := s.listen(ctx, "echo", s.loadgen, l.forLoadgen(runtime, "echo-server", "127.0.0.1:0")...)
	if err != nil {
		return measurement{}, err
	}
	return duel(ctx, server, s.command(s.loadgen, l.forLoadgen(runtime, "echo", strings.TrimPrefix(url, "echo://"))...), runtime, readResult)
}

func (l load) forLoadgen(runtime time.Duration, driver, address string) []string {
	return append(l.flags(runtime), "--span", strconv.Itoa(diskSize), driver, address)
}

// duel runs an initiator that brings its own load against a running target, each on a core of its own.
func duel(ctx context.Context, target, initiator *exec.Cmd, runtime time.Duration, read func([]byte) (measurement, error)) (m measurement, err error) {
	var printed, complaints bytes.Buffer
	initiator.Stdout, initiator.Stderr = &printed, &complaints
	initiator.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := initiator.Start(); err != nil {
		return m, err
	}
	ctx, cancel := context.WithTimeout(ctx, runtime+time.Minute)
	defer cancel()
	context.AfterFunc(ctx, func() { _ = initiator.Process.Kill() })

	used, cores, err := watchDuel(ctx, target.Process.Pid, initiator.Process.Pid, runtime)
	if err != nil {
		cancel()
	}
	if err = errors.Join(err, initiator.Wait()); err == nil {
		m, err = read(printed.Bytes())
	}
	if err != nil {
		return m, fmt.Errorf("%s: %w\n%s%s", initiator.Path, err, &printed, &complaints)
	}
	m.cpuPerIO, m.idleMiB, m.peakMiB = cores*1e6/m.iops, used.idleMiB, used.peakMiB
	return m, nil
}

// watchDuel returns how much of a core the initiator takes in the middle of its run, which leaves out its start and its end.
// Both ends are pinned only once they are connected, because iserctl would arrange itself for a machine with one core.
func watchDuel(ctx context.Context, target, initiator int, runtime time.Duration) (used usage, cores float64, err error) {
	first, second, err := twoCores()
	if err != nil {
		return used, 0, err
	}
	if err := awaitConnection(ctx, initiator); err != nil {
		return used, 0, err
	}
	idle, _ := residentMiB(initiator)
	if err := errors.Join(pin(initiator, first), pin(target, second), useReno(initiator), useReno(target)); err != nil {
		return used, 0, err
	}
	pause(ctx, runtime/10)
	began := time.Now()
	watch, err := watchUsage(initiator, residentMiB)
	if err != nil {
		return used, 0, err
	}
	pause(ctx, runtime*7/10)
	used, err = watch()
	used.idleMiB = idle
	return used, used.cpu.Seconds() / time.Since(began).Seconds(), err
}

func pause(ctx context.Context, length time.Duration) {
	select {
	case <-time.After(length):
	case <-ctx.Done():
	}
}
