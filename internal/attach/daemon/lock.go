package daemon

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/internal/base/safefile"
)

// lock is the right to a slot. It is a POSIX record lock, because the kernel
// then tells others who holds it, which a process id in a file cannot. Closing
// any descriptor of the file drops such a lock, so a process must not look at a
// slot that it has locked.
type lock struct{ file *os.File }

var errLocked = errors.New("another process holds the attachment's lock")

// tryLock takes the slot's lock or returns errLocked.
func (s slot) tryLock() (lock, error) {
	if err := s.rouse(); err != nil {
		return lock{}, err
	}
	return s.lockFile()
}

// lockFile is tryLock without regard to a holder whose file was deleted.
func (s slot) lockFile() (lock, error) {
	for {
		f, err := os.OpenFile(s.lockPath(), os.O_RDWR|os.O_CREATE|unix.O_NOFOLLOW, 0o600)
		if err != nil {
			return lock{}, err
		}
		err = unix.FcntlFlock(f.Fd(), unix.F_SETLK, &unix.Flock_t{Type: unix.F_WRLCK})
		if err == nil && safefile.StillNamed(f) {
			return lock{f}, nil
		}
		_ = f.Close()
		if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EACCES) {
			return lock{}, errLocked
		} else if err != nil {
			return lock{}, fmt.Errorf("lock %s: %w", f.Name(), err)
		}
	}
}

// release removes the file, unless another has taken its place.
func (l lock) release() (err error) {
	if safefile.StillNamed(l.file) {
		err = os.Remove(l.file.Name())
	}
	return errors.Join(err, l.file.Close())
}

// holder reports whether a process holds the slot's lock, without disturbing it.
// pid is 0 if the process is in a namespace that we cannot see.
func (s slot) holder() (pid int, held bool) {
	f, err := os.Open(s.lockPath())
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

func (s slot) hasLockFile() bool {
	_, err := os.Lstat(s.lockPath())
	return err == nil
}
