package attach

import (
	"context"
	"os"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/internal/base/poll"
)

// processState returns the state letter of proc_pid_stat(5), or X, as for a dead
// process, if there is no such process.
func processState(pid int) string {
	if p, err := procfs.NewProc(pid); err == nil {
		if stat, err := p.Stat(); err == nil {
			return stat.State
		}
	}
	return "X"
}

// isStopped is false for a tracing stop, which strace causes at every system call.
func isStopped(pid int) bool { return processState(pid) == "T" }

func hasExited(pid int) bool {
	state := processState(pid)
	return state == "X" || state == "Z"
}

// awaitExit sleeps until the process has ended, for at most limit. With
// hundreds of logouts at once, looking again and again would hold them all up.
func awaitExit(ctx context.Context, pid int, limit time.Duration) {
	fd, err := unix.PidfdOpen(pid, unix.PIDFD_NONBLOCK)
	if err != nil { // it is gone, or Linux is older than 5.10
		poll.Until(ctx, limit, func() bool { return hasExited(pid) })
		return
	}
	process := os.NewFile(uintptr(fd), "pidfd")
	defer process.Close()
	_ = process.SetReadDeadline(time.Now().Add(limit))
	if raw, err := process.SyscallConn(); err == nil {
		_ = raw.Read(func(uintptr) bool { return hasExited(pid) })
	}
}
