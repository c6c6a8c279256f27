package frontend

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/base/poll"
	"github.com/iserctl/iserctl/internal/base/safefile"
	"github.com/iserctl/iserctl/internal/host/unixsock"
)

// nbdSocket serves a disk on a Unix socket.
type nbdSocket struct{}

func (nbdSocket) Reserve(ctx context.Context, c Config) (Export, error) {
	e := &socketExport{nbdServer: nbdServer{Config: c}}
	err := withFolderLock(ctx, c.RuntimeDir, func() (err error) {
		e.listener, err = unixsock.ListenRenewable(c.Login.Socket)
		return err
	})
	switch {
	case err == nil:
		if safefile.RealPath(filepath.Dir(c.Login.Socket)) == c.RuntimeDir { // it goes with the folder
			c.Keep(e.listener.Renew)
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

// Remove leaves the path alone if it has a new use.
func (nbdSocket) Remove(ctx context.Context, p Place, _ bool) error {
	err := withFolderLock(ctx, p.RuntimeDir, func() error { return unixsock.RemoveStale(p.Path) })
	if errors.Is(err, unixsock.ErrInUse) || errors.Is(err, unixsock.ErrNotSocket) {
		return nil
	}
	return err
}

type socketExport struct {
	nbdServer
	listener *unixsock.Renewable
}

func (e *socketExport) Start(disk block.Disk) (path, owner string, err error) {
	e.serve(disk)
	go func() {
		if err := e.server.Serve(e.listener); err != nil {
			e.Lost(err)
		}
	}()
	return e.Login.Socket, "", nil
}

// Grow has nothing to do: NBD tells a client the size only when it connects.
func (*socketExport) Grow(int64) error { return nil }

// Flush has nothing to do: no cache lies between a client and the disk.
func (*socketExport) Flush(context.Context) error { return nil }

func (e *socketExport) Stop(ctx context.Context, _ bool) error {
	defer e.shutdown(ctx)
	if err := e.listener.Close(); !errors.Is(err, net.ErrClosed) {
		return err
	}
	return nil
}

// withFolderLock keeps two attachments that want one path from each taking the
// other's new socket for a stale one.
func withFolderLock(ctx context.Context, folder string, f func() error) error {
	const patience = 5 * time.Second
	dir, err := os.Open(folder)
	if err != nil {
		return err
	}
	defer dir.Close()
	if !poll.Until(ctx, patience, func() bool { return unix.Flock(int(dir.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil }) {
		return exit.Errorf(exit.Busy, "another process keeps %s locked", folder)
	}
	return f()
}
