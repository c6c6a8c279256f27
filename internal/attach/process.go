package attach

import (
	"bytes"
	"fmt"
	"os"
)

// processState returns the state letter of proc_pid_stat(5), or X, as for a dead
// process, if there is no such process.
func processState(pid int) byte {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	// The name in parentheses may hold anything.
	if i := bytes.LastIndexByte(stat, ')'); i >= 0 && i+2 < len(stat) {
		return stat[i+2]
	}
	return 'X'
}

// isStopped is false for a tracing stop, which strace causes at every system call.
func isStopped(pid int) bool { return processState(pid) == 'T' }

func hasExited(pid int) bool {
	state := processState(pid)
	return state == 'X' || state == 'Z'
}
