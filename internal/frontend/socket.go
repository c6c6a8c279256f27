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

	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/base/poll"
	"github.com/iserctl/iserctl/internal/base/safefile"
	"github.com/iserctl/iserctl/internal/host/unixsock"
)

// socket is what the front ends on a Unix socket share.
type socket struct{}

// listen makes the socket at the path that the login gave with flag, unless the Parcel has it.
func (socket) listen(ctx context.Context, c Config, flag string) (l socketListener, err error) {
	_, l.path = c.Login.Frontend()
	err = withFolderLock(ctx, c.RuntimeDir, func() (err error) {
		if kept := c.Parcel.Listener; kept != nil {
			c.Parcel.Listener = nil
			if l.Renewable, err = unixsock.Adopt(kept, l.path); err == nil { // or else its file is gone
				return nil
			}
		}
		access, err := c.Login.SocketAccess()
		if err == nil {
			l.Renewable, err = unixsock.ListenRenewable(l.path, access)
		}
		return err
	})
	switch {
	case err == nil:
		if safefile.RealPath(filepath.Dir(l.path)) == c.RuntimeDir { // it goes with the folder
			c.Keep(l.Renew)
		}
		return l, nil
	case exit.CodeOf(err) == exit.BadArgument:
		return l, err
	case errors.Is(err, unixsock.ErrOwner):
		return l, exit.Errorf(exit.Permission, "%w; without root, --socket-owner can name only you and a group of yours", err)
	case errors.Is(err, unixsock.ErrInUse):
		err = exit.With(exit.Busy, err)
	case errors.Is(err, unixsock.ErrNotSocket), errors.Is(err, unixsock.ErrLongName),
		errors.Is(err, fs.ErrNotExist), errors.Is(err, unix.ENOTDIR), errors.Is(err, unix.ENAMETOOLONG):
		err = exit.With(exit.BadArgument, err)
	}
	return l, fmt.Errorf("%w; give %s a free name in a folder that you can write to", err, flag)
}

// Remove leaves the path alone if it has a new use.
func (socket) Remove(ctx context.Context, p Place, _ bool) error {
	err := withFolderLock(ctx, p.RuntimeDir, func() error { return unixsock.RemoveStale(p.Path) })
	if errors.Is(err, unixsock.ErrInUse) || errors.Is(err, unixsock.ErrNotSocket) {
		return nil
	}
	return err
}

type socketListener struct {
	*unixsock.Renewable
	path string
}

// stop takes no more clients, and removes the socket's file.
func (l socketListener) stop() error {
	if err := l.Close(); !errors.Is(err, net.ErrClosed) {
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
