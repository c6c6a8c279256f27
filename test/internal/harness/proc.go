package harness

import (
	"testing"

	"github.com/prometheus/procfs"
)

// Proc returns a process that exists.
func Proc(t testing.TB, pid int) procfs.Proc {
	t.Helper()
	p, err := procfs.NewProc(pid)
	check(t, err)
	return p
}

// ProcStatus returns the figures of proc_pid_status(5), with sizes in bytes.
func ProcStatus(t testing.TB, pid int) procfs.ProcStatus {
	t.Helper()
	status, err := Proc(t, pid).NewStatus()
	check(t, err)
	return status
}

// AllProcs returns the machine's processes. Any of them may end before it is read.
func AllProcs(t testing.TB) procfs.Procs {
	t.Helper()
	all, err := procfs.AllProcs()
	check(t, err)
	return all
}
