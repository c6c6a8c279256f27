package daemon

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/base/safefile"
	"github.com/iserctl/iserctl/internal/host/unixsock"
	"github.com/iserctl/iserctl/nbd"
)

// socketExport serves a disk on a Unix socket.
type socketExport struct {
	path     string
	listener *unixsock.Renewable
}

func reserveSocket(ctx context.Context, files *keeper, path string) (*socketExport, error) {
	e, s := &socketExport{path: path}, files.slot
	err := s.withFolderLock(ctx, func() (err error) {
		e.listener, err = unixsock.ListenRenewable(path)
		return err
	})
	switch {
	case err == nil:
		if safefile.RealPath(filepath.Dir(path)) == s.dir() { // it goes with the folder
			files.add(e.listener.Renew)
		}
		return e, nil
	case errors.Is(err, unixsock.ErrInUse):
		err = exit.With(exit.Busy, err)
	case errors.Is(err, unixsock.ErrNotSocket), errors.Is(err, unixsock.ErrLongName),
		errors.Is(err, fs.ErrNotExist), errors.Is(err, unix.ENOTDIR), errors.Is(err, unix.ENAMETOOLONG):
		err = exit.With(exit.BadArgument, err)
	}
	return nil, fmt.Errorf("%w; give --nbd-socket a free name in a folder that you can write to", err)
}

func (e *socketExport) start(server *nbd.Server, lost func(error)) (string, error) {
	go func() {
		if err := server.Serve(e.listener); err != nil {
			lost(err)
		}
	}()
	return e.path, nil
}

// flush has nothing to do: no cache lies between a client and the disk.
func (e *socketExport) flush(context.Context) error { return nil }

// resize has nothing to do: NBD tells a client the size only when it connects.
func (e *socketExport) resize(int64) error { return nil }

func (e *socketExport) close(bool) error {
	if err := e.listener.Close(); !errors.Is(err, net.ErrClosed) {
		return err
	}
	return nil
}

// removeOrphanSocket removes the NBD socket of a dead process, unless the path
// has a new use.
func (s slot) removeOrphanSocket(ctx context.Context, path string) error {
	err := s.withFolderLock(ctx, func() error { return unixsock.RemoveStale(path) })
	if errors.Is(err, unixsock.ErrInUse) || errors.Is(err, unixsock.ErrNotSocket) {
		return nil
	}
	return err
}

// withFolderLock keeps two attachments that want one path from each taking the
// other's new socket for a stale one.
func (s slot) withFolderLock(ctx context.Context, f func() error) error {
	dir, err := os.Open(s.dir())
	if err != nil {
		return err
	}
	defer dir.Close()
	if !await(ctx, askTimeout, func() bool { return unix.Flock(int(dir.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil }) {
		return exit.Errorf(exit.Busy, "another process keeps %s locked", s.dir())
	}
	return f()
}
