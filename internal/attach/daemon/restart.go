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

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/internal/attach/control"
	"github.com/iserctl/iserctl/internal/attach/record"
	"github.com/iserctl/iserctl/internal/attach/rundir"
	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/connect/option"
	"github.com/iserctl/iserctl/internal/frontend"
	"github.com/iserctl/iserctl/iscsi/lun"
)

// A restart replaces the program and keeps the process. So a service manager sees
// no change, and the secrets never leave it. The new program takes the disk over
// as it would from a dead process. The clients of an NBD socket go along; see parcel.go.

// ResumeFlag follows ChildCommand when a process restarts. Its value is the
// descriptor that holds the handover, for Resume.
const ResumeFlag = "resume"

// handover is what one version of the program tells the next, as gob. Fields may
// be added to it and to option.Login, but never renamed or given another type.
type handover struct {
	Options option.Login
	Console bool // the log goes to standard error too
	Stop    bool // a signal to end came during the restart
	Parcel  parcelList
}

// restartError is the reason for an end that is a restart, or with no program a release.
type restartError struct {
	program      string
	keepsClients bool // the next program knows what to do with a Parcel
}

func (e restartError) Error() string { return "restart with " + cmp.Or(e.program, "another process") }

// restart is the process's end of Entry.Restart. It returns when the old program
// has let go of the disk.
func (a *attachment) restart(r restartError, disk *lun.Disk) error {
	if disk.State() != lun.Running {
		return exit.Errorf(exit.Transport, "the connection to the target is down, so the new program could not log in; try again later")
	}
	if err := unix.Access(r.program, unix.X_OK); err != nil {
		return fmt.Errorf("the attachment's process cannot run %s: %w", r.program, err)
	}
	a.ending.ask(r)
	<-a.ending.done
	if _, ok := a.ending.restart(); !ok {
		return errDetaching
	}
	return a.ending.outcome
}

// replaceProgram returns only if it fails.
func replaceProgram(program string, dir rundir.Dir, h handover, p frontend.Parcel) (err error) {
	if h.Parcel, err = listOf(p); err != nil {
		return err
	}
	f, err := memoryFile("handover", h)
	if err != nil {
		return err
	}
	defer f.Close()
	return unix.Exec(program, []string{program, control.ChildCommand, "--" + ResumeFlag, strconv.Itoa(int(f.Fd()))}, dir.Environ())
}

// memoryFile returns a file with content as gob. It stays open across an exec.
func memoryFile(name string, content any) (*os.File, error) {
	fd, err := unix.MemfdCreate(name, 0)
	if err != nil {
		return nil, err
	}
	f := os.NewFile(uintptr(fd), name)
	if err := gob.NewEncoder(f).Encode(content); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// Resume is Serve in a process that has restarted.
func Resume(ctx context.Context, dir rundir.Dir, fd int) error {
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
	sent, opts := &delivery{h.Parcel.open(), os.Getpid()}, h.Options
	err = serve(ctx, dir, opts, console, true, sent, func(record.Status) error {
		if h.Stop {
			return unix.Kill(os.Getpid(), unix.SIGTERM)
		}
		return nil
	})
	unused := sent.Listener != nil
	if sent.Close(); unused { // a logout between the two programs took the socket for another's, and left it
		place := frontend.Place{RuntimeDir: string(dir), Path: opts.Socket}
		err = errors.Join(err, frontend.KindOf(&opts).Frontend().Remove(context.WithoutCancel(ctx), place, false))
	}
	return err
}
