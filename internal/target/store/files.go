package store

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/internal/size"
)

// What the other files add to the image's name.
const (
	tuplesSuffix = ".protection"
	metaSuffix   = ".meta"
	intentSuffix = ".intent"
	growthSuffix = ".growth"
	tempSuffix   = ".tmp"
)

// absent is the size of a file that does not exist.
const absent = -1

// fileSize returns the size of a regular file, or absent.
func fileSize(path string) (int64, error) {
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return absent, nil
	case err != nil:
		return 0, err
	case !info.Mode().IsRegular():
		return 0, badOption("%s is not a regular file", path)
	}
	return info.Size(), nil
}

// createNew makes an empty private file in place of whatever is at path. It
// follows no link that is there.
func createNew(path string) (*os.File, error) {
	if err := unix.Unlink(path); err != nil && !errors.Is(err, unix.ENOENT) {
		return nil, &fs.PathError{Op: "remove", Path: path, Err: err}
	}
	return os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
}

// publish makes a file that appears whole and durable, or not at all. The
// image's lock covers the temporary name.
func publish(path string, fill func(*os.File) error) error {
	f, err := createNew(path + tempSuffix)
	if err != nil {
		return err
	}
	if err = fill(f); err == nil {
		err = f.Sync()
	}
	if err = errors.Join(err, f.Close()); err == nil {
		err = os.Rename(f.Name(), path)
	}
	if err != nil {
		os.Remove(f.Name())
		return err
	}
	return syncDir(path)
}

// syncDir makes the name path durable.
func syncDir(path string) error {
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Sync()
}

// checkRoom refuses at once what would otherwise fill the disk and then fail.
func checkRoom(beside *os.File, need int64) error {
	var st unix.Statfs_t
	if unix.Fstatfs(int(beside.Fd()), &st) != nil || st.Blocks == 0 {
		return nil // this file system does not say
	}
	if free := int64(st.Bavail) * st.Bsize; need > free {
		return fmt.Errorf("the tuples of %s need %v and its file system has %v free; "+
			"make room, or use a smaller LUN, --block-size 4096 or --pi-type 0",
			beside.Name(), size.Bytes(need), size.Bytes(free))
	}
	return nil
}

func onTmpfs(fd int) bool {
	var st unix.Statfs_t
	return unix.Fstatfs(fd, &st) == nil && st.Type == unix.TMPFS_MAGIC
}
