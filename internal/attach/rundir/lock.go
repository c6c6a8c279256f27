package rundir

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/internal/base/safefile"
)

// Lock is the right to an attachment's files. It is a POSIX record lock, because the kernel
// then tells others who holds it, which a process id in a file cannot. Closing
// any descriptor of the file drops such a lock, so a process must not look at a
// lock that it holds.
type Lock struct{ file *os.File }

// ErrLocked is the error of TryLock if the lock is taken.
var ErrLocked = errors.New("another process holds the attachment's lock")

// TryLock takes the attachment's lock or returns ErrLocked.
func (files Files) TryLock() (Lock, error) {
	if err := files.awaitLockFile(); err != nil {
		return Lock{}, err
	}
	return files.lockFile()
}

// lockFile is TryLock without regard to a holder whose file was deleted.
func (files Files) lockFile() (Lock, error) {
	for {
		f, err := os.OpenFile(files.LockPath(), os.O_RDWR|os.O_CREATE|unix.O_NOFOLLOW, 0o600)
		if err != nil {
			return Lock{}, err
		}
		err = unix.FcntlFlock(f.Fd(), unix.F_SETLK, &unix.Flock_t{Type: unix.F_WRLCK})
		if err == nil && safefile.StillNamed(f) {
			return Lock{f}, nil
		}
		_ = f.Close()
		if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EACCES) {
			return Lock{}, ErrLocked
		} else if err != nil {
			return Lock{}, fmt.Errorf("lock %s: %w", f.Name(), err)
		}
	}
}

// Release removes the file, unless another has taken its place.
func (l Lock) Release() (err error) {
	if safefile.StillNamed(l.file) {
		err = os.Remove(l.file.Name())
	}
	return errors.Join(err, l.file.Close())
}

// Holder reports whether a process holds the attachment's lock, without disturbing it.
// pid is 0 if the process is in a namespace that we cannot see.
func (files Files) Holder() (pid int, held bool) {
	f, err := os.Open(files.LockPath())
	if err != nil {
		return 0, false
	}
	defer f.Close()
	query := unix.Flock_t{Type: unix.F_WRLCK}
	if err := unix.FcntlFlock(f.Fd(), unix.F_GETLK, &query); err != nil || query.Type == unix.F_UNLCK {
		return 0, false
	}
	return int(query.Pid), true
}

// HasLockFile reports whether the lock exists, held or not.
func (files Files) HasLockFile() bool {
	_, err := os.Lstat(files.LockPath())
	return err == nil
}
