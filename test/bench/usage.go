package main

import (
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// usage is what one process took over a run.
type usage struct {
	cpu              time.Duration
	idleMiB, peakMiB float64 // resident before the run, and at most during it
}

// watchUsage measures a child process until the returned function is called.
func watchUsage(pid int) (func() (usage, error), error) {
	before, err := cpuTime(pid)
	if err != nil {
		return nil, err
	}
	u := usage{idleMiB: statusMiB(pid, "VmRSS:")}
	stop := make(chan struct{})
	// nbdkit can die as fio leaves. Its CPU time outlives it until it is waited for, but not its memory figures.
	go func() {
		for tick := time.Tick(200 * time.Millisecond); ; {
			select {
			case <-tick:
				u.peakMiB = max(u.peakMiB, statusMiB(pid, "VmHWM:"))
			case stop <- struct{}{}:
				return
			}
		}
	}()
	return func() (usage, error) {
		<-stop
		after, err := cpuTime(pid)
		u.cpu = after - before
		return u, err
	}, nil
}

// cpuTime reads the clock that clock_getcpuclockid(3) gives: user and system time of all threads.
func cpuTime(pid int) (time.Duration, error) {
	var ts unix.Timespec
	if err := unix.ClockGettime(int32(^pid<<3|2), &ts); err != nil {
		return 0, fmt.Errorf("read the CPU time of process %d: %w", pid, err)
	}
	return time.Duration(ts.Nano()), nil
}

// statusMiB returns a size from proc_pid_status(5), or 0 once the process has ended.
func statusMiB(pid int, field string) float64 {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	_, rest, _ := strings.Cut(string(status), field)
	var kib float64
	_, _ = fmt.Sscan(rest, &kib)
	return kib / 1024
}
