package attach

import (
	"context"
	"encoding/gob"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/internal/attach/control"
	"github.com/iserctl/iserctl/internal/attach/record"
	"github.com/iserctl/iserctl/internal/attach/rundir"
	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/connect/option"
	"github.com/iserctl/iserctl/internal/connect/trace"
	"github.com/iserctl/iserctl/internal/host/pressure"
)

const (
	// giveUpTimeout is how long an interrupted login's process has to clean up.
	giveUpTimeout = 5 * time.Second
)

// Login attaches a LUN in a new process, and returns once the disk works or the
// process has cleaned up and ended.
//
// The two talk through a socket pair, which keeps secrets off the command line.
// Until the process has answered, the end of that stream tells it to give up,
// so it does so whether ctx ends or the caller is killed.
func Login(ctx context.Context, dir rundir.Dir, opts option.Login) (record.Status, error) {
	cmd, conn, err := startChild(dir)
	if err != nil {
		return record.Status{}, fmt.Errorf("start the attachment's process: %w", err)
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() {
		_ = conn.CloseWrite()
		_ = conn.SetDeadline(time.Now().Add(giveUpTimeout))
	})()

	var r control.Report
	if err = gob.NewEncoder(conn).Encode(opts); err == nil {
		r, err = awaitAnswer(conn)
	}
	switch {
	case err != nil:
		_ = cmd.Process.Kill()
		ended := cmd.Wait()
		if ctx.Err() != nil {
			return record.Status{}, control.ErrInterrupted
		}
		return record.Status{}, fmt.Errorf("the attachment's process ended before the disk was ready (%w); "+
			"\"iserctl list --json\" shows its log, if it left one", errors.Join(ended, err))
	case r.Status.PID == cmd.Process.Pid:
		return r.Status, cmd.Process.Release()
	}
	_ = cmd.Wait() // it failed, or found the LUN attached; the report says which
	if r.Failure.Err() == nil {
		trace.Add(trace.Line{Time: time.Now(), Text: "the LUN is attached already, so there was no login to trace"})
	}
	return r.Status, r.Failure.Err()
}

// awaitAnswer makes the trace of the login a part of this process's: the log
// that also has it does not outlive a login that fails.
func awaitAnswer(conn io.Reader) (control.Report, error) {
	reports := gob.NewDecoder(conn)
	for {
		var r control.Report
		if err := reports.Decode(&r); err != nil || r.Trace == nil {
			return r, err
		}
		trace.Add(*r.Trace)
	}
}

func startChild(dir rundir.Dir) (*exec.Cmd, *net.UnixConn, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, nil, err
	}
	if err := keepDescriptorsFromChildren(); err != nil {
		return nil, nil, err
	}
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	theirs := os.NewFile(uintptr(pair[1]), "login")
	defer theirs.Close()
	conn, err := control.Adopt(pair[0])
	if err != nil {
		return nil, nil, err
	}
	cmd := exec.Command(self, control.ChildCommand)
	cmd.Dir = "/"
	cmd.Env = dir.Environ()
	cmd.ExtraFiles = []*os.File{theirs}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := pressure.Start(cmd); err != nil {
		return nil, nil, errors.Join(err, conn.Close())
	}
	return cmd, conn, nil
}

// keepDescriptorsFromChildren covers the descriptors that we inherited. One that
// lived on in the attachment's process would hold a script's pipe or lock for ever.
func keepDescriptorsFromChildren() error {
	self, err := procfs.Self()
	if err != nil {
		return err
	}
	open, err := self.FileDescriptors()
	for _, fd := range open {
		if int(fd) > unix.Stderr {
			unix.CloseOnExec(int(fd))
		}
	}
	return err
}

// ClaimTimeout outlasts another login to the same LUN, if that has the usual time.
const ClaimTimeout = connect.OpenTimeout + 3*time.Second

// StartTimeout outlasts the login of this attachment.
func (e Entry) StartTimeout() time.Duration {
	var limit time.Duration
	_ = json.Unmarshal(e.Settings["login_timeout_ns"], &limit) // without one it is the usual
	return ClaimTimeout + max(limit-connect.OpenTimeout, 0)
}
