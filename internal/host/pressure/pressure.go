// Package pressure keeps a process that serves a disk going when memory is short.
//
// To free memory the kernel writes dirty pages out, perhaps to the very disk that
// the process serves. If the process is what waits for that memory, neither ever
// goes on. Every step here needs privileges, and only lowers that risk.
package pressure

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/internal/base/capability"
)

// isFlusher reports whether this thread's allocations start no I/O.
func isFlusher() bool {
	set, err := unix.PrctlRetInt(unix.PR_GET_IO_FLUSHER, 0, 0, 0, 0)
	return err == nil && set == 1
}

// asFlusher runs f on a thread that has the flag, if we may set it. The flag is
// a thread's, and passes to the processes and programs that the thread starts.
func asFlusher(f func(flagged bool) error) error {
	result := make(chan error)
	go func() {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		had := isFlusher()
		flagged := unix.Prctl(unix.PR_SET_IO_FLUSHER, 1, 0, 0, 0) == nil
		err := f(flagged)
		if flagged && !had {
			_ = unix.Prctl(unix.PR_SET_IO_FLUSHER, 0, 0, 0, 0) // we could set it
		}
		result <- err
	}()
	return <-result
}

// Start starts cmd as an I/O flusher, or without privileges as it is.
func Start(cmd *exec.Cmd) error { return asFlusher(func(bool) error { return cmd.Start() }) }

// Become makes this process an I/O flusher by running its program again from the
// start: Go has several threads before main, and cannot flag them all. It returns
// if that is done already, or not allowed.
func Become() error {
	if isFlusher() {
		return nil
	}
	return asFlusher(func(flagged bool) error {
		if !flagged {
			return nil
		}
		self, err := os.Executable()
		if err == nil {
			err = unix.Exec(self, os.Args, os.Environ())
		}
		return fmt.Errorf("start again as an I/O flusher: %w", err)
	})
}

// Pin keeps the process's pages in memory from their first use on, and the OOM
// killer away from it. The error lists what is missing of this package's steps.
func Pin() error { return pin(unix.MCL_FUTURE) }

// PinProgram is Pin for a process that maps large files later: it locks only
// what is mapped now, which is the program and its libraries.
func PinProgram() error { return pin(0) }

func pin(future int) error {
	var errs []error
	if !isFlusher() {
		errs = append(errs, errors.New("it is not marked as an I/O flusher (needs CAP_SYS_RESOURCE)"))
	}
	if err := os.WriteFile("/proc/self/oom_score_adj", []byte("-1000"), 0); err != nil {
		errs = append(errs, fmt.Errorf("the OOM killer may pick it: %w", err))
	}
	// Under a limit, a lock on all future memory would turn growth into a crash.
	if !capability.Effective().Has(unix.CAP_IPC_LOCK) {
		errs = append(errs, errors.New("its memory is not locked (needs CAP_IPC_LOCK)"))
	} else if err := unix.Mlockall(unix.MCL_CURRENT | unix.MCL_ONFAULT | future); err != nil {
		errs = append(errs, fmt.Errorf("its memory is not locked: %w", err))
	}
	return errors.Join(errs...)
}
