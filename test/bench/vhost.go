package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"time"
)

var overVhost = group{
	title:   "libblkio over vhost-user-blk",
	method:  "The target is ours. No process has --poll, and none is pinned.\nCPU time and resident memory are those of the back end alone, without the pages that the guest shares with it.",
	runtime: 2 * time.Second,
	contenders: []contender{
		{name: "vhost-pi", about: "iserctl over iSER, PI type 1 checked at both ends", ours: true, lacks: needsFlag("login", "--vhost-blk"),
			run: underBlkio(ourVhost("iser", "require"))},
		{name: "vhost-tcp", about: "iserctl over TCP, no PI", ours: true, extra: true, lacks: needsFlag("login", "--vhost-blk"),
			run: underBlkio(ourVhost("iscsi", "off"))},
		{name: "qsd", about: "qemu-storage-daemon over libiscsi and TCP, no PI", run: underBlkio(startQSD)},
	},
	pairs: []pair{{"vhost-pi", "qsd"}, {"vhost-tcp", "qsd"}},
}

func ourVhost(scheme, piMode string) server {
	return func(ctx context.Context, s *site) (*exec.Cmd, error) {
		_, lun, err := s.startLUN(ctx, scheme)
		if err != nil {
			return nil, err
		}
		return s.serve(ctx, s.iserctl, "login", lun, "--pi", piMode, "--vhost-blk", s.socket(), "--foreground")
	}
}

// startQSD exports the iscsi node itself, with no format on top, from an iothread.
func startQSD(ctx context.Context, s *site) (*exec.Cmd, error) {
	_, text, err := s.startLUN(ctx, "iscsi")
	if err != nil {
		return nil, err
	}
	lun, err := url.Parse(text)
	if err != nil {
		return nil, err
	}
	target, number, _ := strings.Cut(lun.Path[1:], "/")
	daemon, err := s.serve(ctx, "qemu-storage-daemon", "--object", "iothread,id=io",
		"--blockdev", "driver=iscsi,node-name=disk,transport=tcp,header-digest=none,cache.direct=on,portal="+lun.Host+",target="+target+",lun="+number,
		"--export", "type=vhost-user-blk,id=export,node-name=disk,writable=on,iothread=io,fixed-iothread=on,addr.type=unix,addr.path="+s.socket())
	if err != nil {
		return nil, err
	}
	return daemon, useReno(daemon.Process.Pid)
}

// underBlkio runs a load on the vhost-user-blk back end that start returns.
func underBlkio(start server) turn {
	return func(ctx context.Context, s *site, l load, runtime time.Duration) (m measurement, err error) {
		backEnd, err := start(ctx, s)
		if err != nil {
			return m, err
		}
		watch, err := watchUsage(backEnd.Process.Pid, residentWithoutGuest)
		if err != nil {
			return m, err
		}
		m, err = s.blkio(ctx, l, runtime)
		used, usageErr := watch()
		m.cpuPerIO, m.idleMiB, m.peakMiB = used.cpu.Seconds()*1e6/m.ios, used.idleMiB, used.peakMiB
		return m, errors.Join(err, usageErr)
	}
}

// blkio runs l on the site's socket.
func (s *site) blkio(ctx context.Context, l load, runtime time.Duration) (measurement, error) {
	ctx, cancel := context.WithTimeout(ctx, runtime+time.Minute) // libblkio would wait for a dead back end for ever
	defer cancel()
	var complaints bytes.Buffer
	cmd := exec.CommandContext(ctx, s.loadgen, l.forLoadgen(runtime, "blkio", s.socket())...)
	cmd.Stderr = &complaints
	printed, err := cmd.Output()
	if err != nil {
		return measurement{}, fmt.Errorf("%s: %w\n%s", s.loadgen, err, &complaints)
	}
	return readResult(printed)
}

// residentWithoutGuest is residentMiB for a back end. The kernel's own peak would count the guest's pages, so this has only the present.
func residentWithoutGuest(pid int) (now, peak float64) {
	smaps, _ := os.ReadFile(fmt.Sprintf("/proc/%d/smaps", pid))
	now = sumWithoutGuest(string(smaps))
	return now, now
}

// sumWithoutGuest adds up the resident MiB of all mappings but libblkio's buffers and rings.
func sumWithoutGuest(smaps string) (mib float64) {
	guest := false
	for line := range strings.Lines(smaps) {
		switch fields := strings.Fields(line); {
		case !strings.HasSuffix(fields[0], ":"):
			guest = strings.Contains(line, "/memfd:libblkio") || strings.Contains(line, "/memfd:virtio-ring")
		case fields[0] == "Rss:" && !guest:
			kib, _ := strconv.ParseFloat(fields[1], 64)
			mib += kib / 1024
		}
	}
	return mib
}
