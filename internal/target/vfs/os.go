package vfs

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/internal/base/safefile"
)

// OS is the machine that the process runs on.
var OS FS = osFS{}

type osFS struct{ safefile.OS }

func (osFS) Open(path string, flags int) (File, error) {
	file, err := os.OpenFile(path, flags, 0o600)
	if err != nil {
		return nil, err
	}
	f := &osFile{file: file, fd: int(file.Fd()), name: append([]byte(path), 0)}
	if err := unix.Fstat(f.fd, &f.opened); err != nil {
		file.Close()
		return nil, &fs.PathError{Op: "stat", Path: path, Err: err}
	}
	var st unix.Statfs_t
	f.inMemory = unix.Fstatfs(f.fd, &st) == nil && st.Type == unix.TMPFS_MAGIC
	return f, nil
}

func (osFS) Size(path string) (int64, error) {
	info, err := os.Stat(path)
	switch {
	case err != nil:
		return 0, err
	case !info.Mode().IsRegular():
		return 0, fmt.Errorf("%s %w", path, ErrNotRegular)
	}
	return info.Size(), nil
}

func (osFS) Resolve(path string) (string, error) {
	if info, err := os.Lstat(path); err == nil && info.Mode()&fs.ModeSymlink != 0 {
		return filepath.EvalSymlinks(path)
	}
	return path, nil
}

func (osFS) BootID() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id))
}

type osFile struct {
	file     *os.File
	fd       int
	name     []byte // as the kernel takes it
	opened   unix.Stat_t
	inMemory bool
}

// restart repeats a call that a signal interrupted.
func restart(call func() error) error {
	for {
		if err := call(); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

func (f *osFile) Name() string   { return f.file.Name() }
func (f *osFile) InMemory() bool { return f.inMemory }

func (f *osFile) Pread(b []byte, off int64) (int, error) {
	if f.inMemory {
		return preadInstant(f.fd, b, off)
	}
	return unix.Pread(f.fd, b, off)
}

func (f *osFile) Pwrite(b []byte, off int64) (int, error) {
	if f.inMemory {
		return pwriteInstant(f.fd, b, off)
	}
	return unix.Pwrite(f.fd, b, off)
}

func (f *osFile) ReadCached(b []byte, off int64) bool {
	n, err := unix.Preadv2(f.fd, [][]byte{b}, off, unix.RWF_NOWAIT)
	return err == nil && n == len(b)
}

func (f *osFile) Sync() error { return restart(func() error { return unix.Fdatasync(f.fd) }) }

func (f *osFile) Evict() error { return unix.Fadvise(f.fd, 0, 0, unix.FADV_DONTNEED) }

func (f *osFile) Size() (int64, error) {
	var st unix.Stat_t
	err := unix.Fstat(f.fd, &st)
	return st.Size, err
}

// SizeByName makes the call itself, because unix.Statx would allocate the name.
func (f *osFile) SizeByName() (int64, error) {
	var st unix.Statx_t
	cwd := unix.AT_FDCWD
	_, _, errno := unix.Syscall6(unix.SYS_STATX, uintptr(cwd), uintptr(unsafe.Pointer(&f.name[0])), 0,
		unix.STATX_INO|unix.STATX_SIZE, uintptr(unsafe.Pointer(&st)), 0)
	switch {
	case errno == unix.ENOENT, errno == unix.ENOTDIR:
		return 0, ErrMoved
	case errno != 0:
		return 0, errno
	case st.Ino != f.opened.Ino, unix.Mkdev(st.Dev_major, st.Dev_minor) != f.opened.Dev:
		return 0, ErrMoved
	}
	return int64(st.Size), nil
}

func (f *osFile) Truncate(size int64) error {
	return restart(func() error { return unix.Ftruncate(f.fd, size) })
}

func (f *osFile) Allocate(off, size int64) error {
	return restart(func() error { return unix.Fallocate(f.fd, unix.FALLOC_FL_KEEP_SIZE, off, size) })
}

func (f *osFile) Punch(off, size int64) error {
	const mode = unix.FALLOC_FL_PUNCH_HOLE | unix.FALLOC_FL_KEEP_SIZE
	return restart(func() error { return unix.Fallocate(f.fd, mode, off, size) })
}

func (f *osFile) NextData(off int64) (int64, error) { return unix.Seek(f.fd, off, unix.SEEK_DATA) }
func (f *osFile) NextHole(off int64) (int64, error) { return unix.Seek(f.fd, off, unix.SEEK_HOLE) }

func (f *osFile) Room() (free int64, known bool) {
	var st unix.Statfs_t
	known = unix.Fstatfs(f.fd, &st) == nil && st.Blocks > 0
	return int64(st.Bavail) * st.Bsize, known
}

func (f *osFile) Attr(name string, b []byte) (int, error) { return unix.Fgetxattr(f.fd, name, b) }

func (f *osFile) SetAttr(name string, value []byte) error {
	if value == nil {
		return unix.Fremovexattr(f.fd, name)
	}
	return unix.Fsetxattr(f.fd, name, value, 0)
}

func (f *osFile) Map(size int64) ([]byte, error) {
	return unix.Mmap(f.fd, 0, int(size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
}

func (f *osFile) Lock() error { return unix.Flock(f.fd, unix.LOCK_EX|unix.LOCK_NB) }

func (f *osFile) Close() error {
	f.fd = -1 // a stray call must not reach whatever reuses the number
	return f.file.Close()
}
