package unixsock

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// Access says who may connect to a socket. An id of -1 stays that of the process.
type Access struct {
	UID, GID int
	Mode     fs.FileMode
}

// Private is the Access that only this process's user has.
var Private = Access{UID: -1, GID: -1, Mode: 0o600}

// ErrOwner is the error of a process that may not give its socket away.
var ErrOwner = errors.New("it cannot be given to that user or group")

var errReplaced = errors.New("another file has taken its place")

// grant opens the new socket at path, which is private so far, to a. The mode follows the
// group, so that the wrong group never has it.
//
// Others may be able to write to the folder, so it works on a descriptor, and follows no link.
func (a Access) grant(path string) error {
	fd, err := unix.Open(path, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	var file unix.Stat_t
	if err := unix.Fstat(fd, &file); err != nil {
		return err
	}
	if file.Mode&unix.S_IFMT != unix.S_IFSOCK || file.Nlink != 1 {
		return errReplaced
	}
	chown := func(uid, gid int) error {
		if err := unix.Fchownat(fd, "", uid, gid, unix.AT_EMPTY_PATH); err != nil {
			return fmt.Errorf("%w: %w", ErrOwner, err)
		}
		return nil
	}
	if err := chown(-1, a.GID); err != nil {
		return err
	}
	if err := os.Chmod(fmt.Sprint("/proc/self/fd/", fd), a.Mode); err != nil { // fchmod refuses O_PATH
		return err
	}
	return chown(a.UID, -1)
}
