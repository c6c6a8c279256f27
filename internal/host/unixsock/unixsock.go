// Package unixsock makes and reaches Unix sockets in folders of any depth. Only their
// owner can open them, unless an Access says otherwise.
package unixsock

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

// MaxPath is the length of the longest path that fits a socket address.
// Other programs reach a deeper socket only by a relative path.
const MaxPath = len(unix.RawSockaddrUnix{}.Path) - 1

// Reasons why a path cannot take a new socket.
var (
	ErrInUse     = errors.New("another process is listening on it")
	ErrNotSocket = errors.New("it exists and is not a socket")
	ErrLongName  = errors.New("the name is too long for a socket")
)

// Listener is a listening socket and its file.
type Listener struct {
	*net.UnixListener
	path string
	file fs.FileInfo
}

// Listen creates a socket of mode 0600 at the absolute path, in place of a stale
// one if need be. Callers that may race for one path must hold a common lock.
func Listen(path string) (*Listener, error) { return listenFor(path, Private) }

func listenFor(path string, access Access) (*Listener, error) {
	if err := RemoveStale(path); err != nil {
		return nil, err
	}
	// Linux gives the file the mode of the socket, so there is no moment at
	// which others could connect.
	config := net.ListenConfig{Control: func(_, _ string, c syscall.RawConn) error {
		var chmodErr error
		err := c.Control(func(fd uintptr) { chmodErr = unix.Fchmod(int(fd), uint32(access.Mode&Private.Mode)) })
		return errors.Join(err, chmodErr)
	}}
	ln, err := withAddress(path, func(addr string) (net.Listener, error) {
		return config.Listen(context.Background(), "unix", addr)
	})
	if err != nil {
		return nil, err
	}
	l := &Listener{UnixListener: ln.(*net.UnixListener), path: path}
	l.SetUnlinkOnClose(false)
	if l.file, err = os.Lstat(path); err != nil {
		return nil, errors.Join(err, ln.Close())
	}
	if access != Private {
		if err := access.grant(path); err != nil {
			return nil, errors.Join(socketError(path, err), l.Close())
		}
	}
	return l, nil
}

// isNamed reports whether the path still leads to l.
func (l *Listener) isNamed() bool {
	now, err := os.Lstat(l.path)
	return err == nil && os.SameFile(now, l.file)
}

// Close stops listening and removes the file, unless another has taken its place.
func (l *Listener) Close() error {
	// An open socket pins its inode number; after Close it may be anyone's.
	raw, err := l.SyscallConn()
	if err != nil {
		return err
	}
	var removeErr error
	err = raw.Control(func(uintptr) {
		if l.isNamed() {
			removeErr = os.Remove(l.path)
		}
	})
	return errors.Join(err, removeErr, l.UnixListener.Close())
}

// Dial connects to the socket at the absolute path.
func Dial(ctx context.Context, path string) (net.Conn, error) {
	return withAddress(path, func(addr string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", addr)
	})
}

// RemoveStale removes the socket at path if nobody listens on it.
// It succeeds if the path is free afterwards.
func RemoveStale(path string) error {
	info, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case info.Mode().Type() != fs.ModeSocket:
		return socketError(path, ErrNotSocket)
	}
	conn, err := Dial(context.Background(), path) // a Unix connect never waits
	switch {
	case err == nil:
		_ = conn.Close()
		return socketError(path, ErrInUse)
	case errors.Is(err, unix.EAGAIN), errors.Is(err, unix.EPROTOTYPE):
		return socketError(path, ErrInUse) // a full backlog, or a datagram socket
	case errors.Is(err, unix.ECONNREFUSED):
		return os.Remove(path)
	}
	return err
}

// withAddress calls use with a name for path that fits a socket address.
func withAddress[T any](path string, use func(addr string) (T, error)) (T, error) {
	var none T
	addr := path
	if len(path) > MaxPath {
		dir, err := unix.Open(filepath.Dir(path), unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
		if err != nil {
			return none, socketError(path, err)
		}
		defer unix.Close(dir)
		if addr = fmt.Sprintf("/proc/self/fd/%d/%s", dir, filepath.Base(path)); len(addr) > MaxPath {
			return none, socketError(path, ErrLongName)
		}
	}
	result, err := use(addr)
	if errno, ok := errors.AsType[unix.Errno](err); ok {
		return none, socketError(path, errno) // addr would mean nothing to the reader
	}
	return result, err
}

func socketError(path string, err error) error {
	return &fs.PathError{Op: "socket", Path: path, Err: err}
}
