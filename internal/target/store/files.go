package store

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/base/safefile"
	"github.com/iserctl/iserctl/internal/base/size"
	"github.com/iserctl/iserctl/internal/target/vfs"
)

// What the side files add to their base, which is the image's name unless they are in a state folder.
const (
	tuplesSuffix     = ".protection"
	metaSuffix       = ".meta"
	intentSuffix     = ".intent"
	dirtySuffix      = ".dirty"
	servingSuffix    = ".serving"
	toldSuffix       = ".told"
	growthSuffix     = ".growth"
	protectingSuffix = ".protecting"
	zeroedSuffix     = ".zeroed"
	tempSuffix       = ".tmp"
)

// absent is the size of a file that does not exist.
const absent = -1

// fileSize returns the size of a regular file, or absent.
func fileSize(fsys vfs.FS, path string) (int64, error) {
	n, err := fsys.Size(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return absent, nil
	case errors.Is(err, vfs.ErrNotRegular):
		return 0, badOption("%w", err)
	}
	return n, err
}

// fileError adds the file's name to the error of a call, if there is one.
func fileError(op string, f vfs.File, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: op, Path: f.Name(), Err: err}
}

func noSpace(err error) bool { return errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) }

var errTruncated = fmt.Errorf("the file has been truncated: %w", io.ErrUnexpectedEOF)

// transfer repeats Pread or Pwrite until all of b has moved, and returns how
// much did.
func transfer(call func([]byte, int64) (int, error), b []byte, off int64) (done int, err error) {
	for done < len(b) {
		n, err := call(b[done:], off+int64(done))
		switch {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return done, err
		case n == 0:
			return done, errTruncated
		default:
			done += n
		}
	}
	return done, nil
}

func readAt(f vfs.File, b []byte, off int64) error {
	_, err := transfer(f.Pread, b, off)
	return fileError("read", f, err)
}

func writeAt(f vfs.File, b []byte, off int64) error {
	_, err := transfer(f.Pwrite, b, off)
	return fileError("write", f, err)
}

// readHead returns up to limit bytes of a file.
func readHead(fsys vfs.FS, path string, limit int64) ([]byte, error) {
	f, err := fsys.Open(path, os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	n, err := f.Size()
	if err != nil {
		return nil, fileError("stat", f, err)
	}
	b := make([]byte, min(n, limit))
	return b, readAt(f, b, 0)
}

// remove succeeds if there is nothing at path afterwards.
func remove(fsys vfs.FS, path string) error {
	if err := fsys.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// createNew makes an empty private file in place of whatever is at path. It
// follows no link that is there.
func createNew(fsys vfs.FS, path string) (vfs.File, error) {
	if err := remove(fsys, path); err != nil {
		return nil, err
	}
	return fsys.Open(path, os.O_RDWR|os.O_CREATE|os.O_EXCL)
}

// publish makes a file that appears whole and durable, or not at all. The
// image's lock covers the temporary name.
func publish(fsys vfs.FS, path string, fill func(vfs.File) error) error {
	f, err := createNew(fsys, path+tempSuffix)
	if err != nil {
		return err
	}
	return safefile.Publish(fsys, draft{f}, path, func() error { return fill(f) })
}

// draft adds the file's name to the error of a sync.
type draft struct{ vfs.File }

func (d draft) Sync() error { return fileError("sync", d.File, d.File.Sync()) }

// publishBytes writes page by page, or writeback would take a large folio for each
// small change later.
func publishBytes(fsys vfs.FS, path string, b []byte) error {
	return publish(fsys, path, func(f vfs.File) (err error) {
		for off := 0; off < len(b) && err == nil; off += os.Getpagesize() {
			err = writeAt(f, b[off:min(off+os.Getpagesize(), len(b))], int64(off))
		}
		return err
	})
}

// openFixed opens a file that is only ever overwritten in place, so that a full
// disk does not stop it. Unless it is there with the size of fresh, it gets those
// bytes first. It follows no link.
func openFixed(fsys vfs.FS, path string, fresh []byte) (vfs.File, error) {
	const flags = os.O_RDWR | unix.O_NOFOLLOW
	if f, err := fsys.Open(path, flags); err == nil {
		if size, err := f.Size(); err == nil && size == int64(len(fresh)) {
			return f, nil
		}
		f.Close()
	}
	if err := publishBytes(fsys, path, fresh); err != nil {
		return nil, err
	}
	return fsys.Open(path, flags)
}

// lockFile keeps a second target off f, which it closes if it fails.
func lockFile(f vfs.File) error {
	err := f.Lock()
	if err != nil {
		f.Close()
	}
	if errors.Is(err, unix.EWOULDBLOCK) {
		return exit.Errorf(exit.Busy, "%s is being served already; stop that target, or name each file once", f.Name())
	}
	return fileError("lock", f, err)
}

// checkRoom refuses at once what would otherwise fill the disk and then fail.
func checkRoom(beside vfs.File, image string, need int64) error {
	if free, known := beside.Room(); known && need > free {
		return fmt.Errorf("%w: the tuples of %s need %v and their file system has %v free; "+
			"make room, or use a smaller LUN, --block-size 4096 or --pi-type 0",
			unix.ENOSPC, image, size.Bytes(need), size.Bytes(free))
	}
	return nil
}
