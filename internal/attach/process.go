package attach

import (
	"context"
	"os"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/internal/base/poll"
)

// processStat returns proc_pid_stat(5), with the state X, as for a dead process, if there
// is no such process.
func processStat(pid int) procfs.ProcStat {
	if p, err := procfs.NewProc(pid); err == nil {
		if stat, err := p.Stat(); err == nil {
			return stat
		}
	}
	return procfs.ProcStat{State: "X"}
}

// isStopped is false for a tracing stop, which strace causes at every system call.
func isStopped(pid int) bool { return processStat(pid).State == "T" }

// hasExited is false while only the first thread has, as during an exec by another.
func hasExited(pid int) bool {
	stat := processStat(pid)
	return stat.State == "X" || stat.State == "Z" && stat.NumThreads <= 1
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
