package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// twoCores returns the first two cores that this process may use.
func twoCores() (first, second int, err error) {
	var allowed unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil {
		return 0, 0, err
	}
	if allowed.Count() < 2 {
		return 0, 0, errors.New("two ends that poll need two cores")
	}
	for !allowed.IsSet(first) {
		first++
	}
	for second = first + 1; !allowed.IsSet(second); {
		second++
	}
	return first, second, nil
}

// pin confines all threads of a child process to one core.
func pin(pid, core int) error {
	var only unix.CPUSet
	only.Set(core)
	for again := true; again; { // a thread that is still free may start another
		again = false
		threads, err := procfs.AllThreads(pid)
		if err != nil {
			return err
		}
		for _, thread := range threads {
			var now unix.CPUSet
			if unix.SchedGetaffinity(thread.PID, &now) != nil || now == only {
				continue
			}
			if err := unix.SchedSetaffinity(thread.PID, &only); err != nil && !errors.Is(err, unix.ESRCH) {
				return fmt.Errorf("pin process %d: %w", pid, err)
			}
			again = true
		}
	}
	return nil
}

// useReno gives a child's connections what iserctl picks for its own on loopback.
// libiscsi has no such setting, and a default of BBR would pace it with timers.
func useReno(pid int) error {
	return eachConnection(pid, func(fd int) error {
		return unix.SetsockoptString(fd, unix.IPPROTO_TCP, unix.TCP_CONGESTION, "reno")
	})
}

// awaitConnection returns once a child process has a TCP connection.
func awaitConnection(ctx context.Context, pid int) error {
	for connected := false; !connected; pause(ctx, 2*time.Millisecond) {
		var ended unix.Siginfo
		if unix.Waitid(unix.P_PID, pid, &ended, unix.WEXITED|unix.WNOHANG|unix.WNOWAIT, nil) != nil || ended.Signo != 0 {
			return errors.New("it ended before it had connected")
		}
		if err := errors.Join(ctx.Err(), eachConnection(pid, func(int) error { connected = true; return nil })); err != nil {
			return err
		}
	}
	return nil
}

// eachConnection calls f with a copy of each connected TCP socket of a child process.
func eachConnection(pid int, f func(fd int) error) error {
	process, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return os.NewSyscallError("pidfd_open", err)
	}
	defer unix.Close(process)
	proc, err := procfs.NewProc(pid)
	if err != nil {
		return err
	}
	theirs, err := proc.FileDescriptors()
	if err != nil {
		return err
	}
	for _, number := range theirs {
		fd, err := unix.PidfdGetfd(process, int(number), 0)
		if errors.Is(err, unix.EBADF) || errors.Is(err, unix.ESRCH) { // closed since
			continue
		} else if err != nil {
			return os.NewSyscallError("pidfd_getfd", err)
		}
		if info, notTCP := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO); notTCP == nil && info.State == unix.BPF_TCP_ESTABLISHED {
			err = f(fd)
		}
		unix.Close(fd)
		if err != nil {
			return err
		}
	}
	return nil
}
