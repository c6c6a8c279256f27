// Package vfs is what the target's store asks of a machine: a file system and a
// boot id. [OS] is the real one, and package simdisk has one that fails.
package vfs

import (
	"errors"

	"github.com/iserctl/iserctl/internal/base/safefile"
)

// Errors that callers branch on, beside the system's own.
var (
	ErrNotRegular = errors.New("is not a regular file")
	ErrNotDevice  = errors.New("is not a block device")
	ErrMoved      = errors.New("the file was moved, replaced or deleted")
	// ErrHeld is the kind of EBUSY that no target can be the cause of.
	ErrHeld = errors.New("the device is mounted, or is part of another")
)

// FS is a file system. Its errors name the path.
type FS interface {
	safefile.FS
	// Open takes the flags of open(2). A new file has mode 0600.
	Open(path string, flags int) (File, error)
	// OpenDevice opens a block device exclusively. It fails with ErrNotDevice for
	// anything else, with EBUSY if the device is in use, and with EROFS.
	OpenDevice(path string, readOnly bool) (File, Device, error)
	// MakeDir durably makes a private folder and its parents, unless they exist.
	MakeDir(path string) error
	// Size returns the size of a regular file.
	Size(path string) (int64, error)
	// Resolve follows path if it is a symbolic link.
	Resolve(path string) (string, error)
	Identify(path string) Identity
	// BootID is empty if the kernel does not tell.
	BootID() string
}

// File is an open file. Each method returns the bare error of its system
// call, and any goroutine may call it. Those of the I/O path do not allocate.
type File interface {
	Name() string
	Pread(b []byte, off int64) (int, error)
	Pwrite(b []byte, off int64) (int, error)
	// ReadCached fills b from the page cache alone, or reports false.
	ReadCached(b []byte, off int64) bool
	// Sync is fdatasync.
	Sync() error
	// Evict drops the file's clean pages, so that reads show what the disk holds.
	Evict() error

	Size() (int64, error)
	// SizeByName is Size, or ErrMoved if the file's name no longer leads to it.
	SizeByName() (int64, error)
	Truncate(size int64) error
	// Allocate and Punch keep the size, and may fail with EOPNOTSUPP.
	Allocate(off, size int64) error
	Punch(off, size int64) error
	// NextData fails with ENXIO if only a hole follows.
	NextData(off int64) (int64, error)
	NextHole(off int64) (int64, error)
	// NextAllocated returns the end of any hole at off. Unlike NextData, it takes
	// preallocated room for data whether or not that is in the cache.
	NextAllocated(off int64) (int64, error)
	// Room returns the free bytes of the file system, if it tells.
	Room() (free int64, known bool)

	// Attr reads an extended attribute, and SetAttr replaces it, or with nil removes it.
	Attr(name string, b []byte) (int, error)
	SetAttr(name string, value []byte) error

	// InMemory reports whether the file is on tmpfs, where no call waits for a disk.
	InMemory() bool
	// Map maps the first size bytes of a file that is InMemory, for munmap to undo.
	Map(size int64) ([]byte, error)

	// Lock takes an exclusive flock, or fails with EWOULDBLOCK.
	Lock() error
	// Close may be followed by other calls, which fail.
	Close() error
}
