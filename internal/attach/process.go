package attach

import (
	"github.com/prometheus/procfs"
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
