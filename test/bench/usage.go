package main

import (
	"fmt"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// usage is what one process took over a run.
type usage struct {
	cpu              time.Duration
	idleMiB, peakMiB float64 // resident before the run, and at most during it
}

// watchUsage measures a child process until the returned function is called.
func watchUsage(pid int, resident func(pid int) (now, peak float64)) (func() (usage, error), error) {
	before, err := cpuTime(pid)
	if err != nil {
		return nil, err
	}
	var u usage
	u.idleMiB, _ = resident(pid)
	stop := make(chan struct{})
	// nbdkit can die as fio leaves. Its CPU time outlives it until it is waited for, but not its memory figures.
	go func() {
		for tick := time.Tick(200 * time.Millisecond); ; {
			select {
			case <-tick:
				_, peak := resident(pid)
				u.peakMiB = max(u.peakMiB, peak)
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

// residentMiB returns what a process has resident, and the most that it has had.
// Both are 0 once it has ended.
func residentMiB(pid int) (now, peak float64) {
	p, err := procfs.NewProc(pid)
	if err != nil {
		return 0, 0
	}
	status, _ := p.NewStatus()
	return float64(status.VmRSS) / (1 << 20), float64(status.VmHWM) / (1 << 20)
}
