package safefile

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// FS changes the names in a file system. Its errors name the path.
type FS interface {
	// Remove removes a file, and never a folder.
	Remove(path string) error
	Rename(from, to string) error
	// SyncDir makes the names in the folder of path durable.
	SyncDir(path string) error
}

// OS is the file system that the process sees.
type OS struct{}

// Remove implements [FS].
func (OS) Remove(path string) error {
	if err := syscall.Unlink(path); err != nil {
		return &fs.PathError{Op: "remove", Path: path, Err: err}
	}
	return nil
}

// Rename implements [FS].
func (OS) Rename(from, to string) error { return os.Rename(from, to) }

// SyncDir implements [FS].
func (OS) SyncDir(path string) error {
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// MakeDir durably makes a private folder and its parents, unless they exist.
func (o OS) MakeDir(path string) error {
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := o.MakeDir(filepath.Dir(path)); err != nil {
		return err
	}
	if err := os.MkdirAll(path, 0o700); err != nil {
		return err
	}
	return o.SyncDir(path)
}
