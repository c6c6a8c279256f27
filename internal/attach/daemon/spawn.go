package daemon

import (
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/internal/connect/option"
	"github.com/iserctl/iserctl/internal/connect/trace"
	"github.com/iserctl/iserctl/internal/host/pressure"
)

// ChildCommand is the argument with which Login runs this program again.
// The program must answer it by calling ServeChild.
const ChildCommand = "serve-attachment"

const (
	childFD = 3
	// giveUpTimeout is how long an interrupted login's process has to clean up.
	giveUpTimeout = 5 * time.Second
)

// report is the new process's one answer to Login, or before that a line of its trace.
type report struct {
	Trace   *trace.Line
	Status  Status
	Failure failure
}

// Login attaches a LUN in a new process, and returns once the disk works or the
// process has cleaned up and ended.
//
// The two talk through a socket pair, which keeps secrets off the command line.
// Until the process has answered, the end of that stream tells it to give up,
// so it does so whether ctx ends or the caller is killed.
func Login(ctx context.Context, dir Dir, opts option.Login) (Status, error) {
	cmd, conn, err := startChild(dir)
	if err != nil {
		return Status{}, fmt.Errorf("start the attachment's process: %w", err)
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() {
		_ = conn.CloseWrite()
		_ = conn.SetDeadline(time.Now().Add(giveUpTimeout))
	})()

	var r report
	if err = gob.NewEncoder(conn).Encode(opts); err == nil {
		r, err = awaitAnswer(conn)
	}
	switch {
	case err != nil:
		_ = cmd.Process.Kill()
		ended := cmd.Wait()
		if ctx.Err() != nil {
			return Status{}, errInterrupted
		}
		return Status{}, fmt.Errorf("the attachment's process ended before the disk was ready (%w); "+
			"\"iserctl list --json\" shows its log, if it left one", errors.Join(ended, err))
	case r.Status.PID == cmd.Process.Pid:
		return r.Status, cmd.Process.Release()
	}
	_ = cmd.Wait() // it failed, or found the LUN attached; the report says which
	if r.Failure.err() == nil {
		trace.Add(trace.Line{Time: time.Now(), Text: "the LUN is attached already, so there was no login to trace"})
	}
	return r.Status, r.Failure.err()
}

// awaitAnswer makes the trace of the login a part of this process's: the log
// that also has it does not outlive a login that fails.
func awaitAnswer(conn io.Reader) (report, error) {
	reports := gob.NewDecoder(conn)
	for {
		var r report
		if err := reports.Decode(&r); err != nil || r.Trace == nil {
			return r, err
		}
		trace.Add(*r.Trace)
	}
}

func startChild(dir Dir) (*exec.Cmd, *net.UnixConn, error) {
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
	conn, err := adopt(pair[0])
	if err != nil {
		return nil, nil, err
	}
	cmd := exec.Command(self, ChildCommand)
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
	open, err := os.ReadDir("/proc/self/fd")
	for _, entry := range open {
		if fd, _ := strconv.Atoi(entry.Name()); fd > unix.Stderr {
			unix.CloseOnExec(fd)
		}
	}
	return err
}

// adopt turns the descriptor of a Unix socket into a connection, and closes it.
func adopt(fd int) (*net.UnixConn, error) {
	if domain, err := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_DOMAIN); err != nil || domain != unix.AF_UNIX {
		return nil, fmt.Errorf("descriptor %d is not a Unix socket", fd)
	}
	f := os.NewFile(uintptr(fd), "login")
	defer f.Close()
	conn, err := net.FileConn(f)
	if err != nil {
		return nil, err
	}
	return conn.(*net.UnixConn), nil
}
