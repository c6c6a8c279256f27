package daemon

import (
	"cmp"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/base/poll"
	"github.com/iserctl/iserctl/internal/connect/option"
	"github.com/iserctl/iserctl/iscsi/lun"
)

// A restart replaces the program and keeps the process. So a service manager sees
// no change, and the secrets never leave it. The new program takes the disk over
// as it would from a dead process.

// ResumeFlag follows ChildCommand when a process restarts. Its value is the
// descriptor that holds the handover, for Resume.
const ResumeFlag = "resume"

// handover is what one version of the program tells the next, as gob. Fields may
// be added to it and to option.Login, but never renamed or given another type.
type handover struct {
	Options option.Login
	Console bool // the log goes to standard error too
	Stop    bool // a signal to end came during the restart
}

// restartError is the reason for an end that is a restart, or with no program a release.
type restartError struct{ program string }

func (e restartError) Error() string { return "restart with " + cmp.Or(e.program, "another process") }

// Restart has the attachment's process run this program in place of its own, and
// returns once the disk works again. A kernel device may stay mounted and in use.
func (e Entry) Restart(ctx context.Context) (Status, error) {
	self, err := os.Executable()
	if err != nil {
		return Status{}, err
	}
	if err := e.CheckTakeover(); err != nil {
		return Status{}, err
	}
	if _, err := e.command(ctx, request{Op: opRestart, Program: self}); err != nil {
		return Status{}, err
	}
	now, alive := e, time.Now()
	poll.Until(ctx, e.startTimeout(), func() bool {
		now, _ = e.slot.inspect(ctx, listTimeout)
		if !hasExited(e.PID) {
			alive = time.Now()
		}
		// During an exec the process looks dead for a moment, as its first thread gives way.
		return now.State.serves() || time.Since(alive) > exitTimeout
	})
	if !now.State.serves() {
		return Status{}, exit.Errorf(exit.NoDaemon, "%s did not come back from the restart (its log is %s); log in again to take it over", e.Name(), e.Log)
	}
	return now.Status, nil
}

// restart is the process's end of Entry.Restart. It returns when the old program
// has let go of the disk.
func (a *attachment) restart(program string, disk *lun.Disk) error {
	if disk.State() != lun.Running {
		return exit.Errorf(exit.Transport, "the connection to the target is down, so the new program could not log in; try again later")
	}
	if err := unix.Access(program, unix.X_OK); err != nil {
		return fmt.Errorf("the attachment's process cannot run %s: %w", program, err)
	}
	a.ending.ask(restartError{program})
	<-a.ending.done
	if _, ok := a.ending.restart(); !ok {
		return errDetaching
	}
	return a.ending.outcome
}

// replaceProgram returns only if it fails.
func replaceProgram(program string, dir Dir, h handover) error {
	fd, err := unix.MemfdCreate("handover", 0) // it stays open across the exec
	if err != nil {
		return err
	}
	f := os.NewFile(uintptr(fd), "handover")
	defer f.Close()
	if err := gob.NewEncoder(f).Encode(h); err != nil {
		return err
	}
	return unix.Exec(program, []string{program, ChildCommand, "--" + ResumeFlag, strconv.Itoa(fd)}, dir.Environ())
}

// Resume is Serve in a process that has restarted.
func Resume(ctx context.Context, dir Dir, fd int) error {
	f := os.NewFile(uintptr(fd), "handover")
	var h handover
	_, err := f.Seek(0, io.SeekStart)
	if err == nil {
		err = gob.NewDecoder(f).Decode(&h)
	}
	if err = errors.Join(err, f.Close()); err != nil {
		return exit.Errorf(exit.BadArgument, "--%s is for \"iserctl restart\" to use: %w", ResumeFlag, err)
	}
	var console io.Writer
	if h.Console {
		console = os.Stderr
	}
	return serve(ctx, dir, h.Options, console, true, func(Status) error {
		if h.Stop {
			return unix.Kill(os.Getpid(), unix.SIGTERM)
		}
		return nil
	})
}
