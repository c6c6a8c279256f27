package control

import (
	"errors"
	"fmt"
	"net"
	"os"

	"github.com/iserctl/iserctl/internal/connect/trace"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/internal/attach/record"
)

// Report is the new process's one answer to Login, or before that a line of its trace.
type Report struct {
	Trace   *trace.Line
	Status  record.Status
	Failure failure
}

// ChildCommand is the argument with which Login runs this program again.
// The program must answer it by calling ServeChild.
const ChildCommand = "serve-attachment"

// Adopt turns the descriptor of a Unix socket into a connection, and closes it.
func Adopt(fd int) (*net.UnixConn, error) {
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

// ErrInterrupted ends a login that was given up.
var ErrInterrupted = errors.New("interrupted; nothing was attached")
