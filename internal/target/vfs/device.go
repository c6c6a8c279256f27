package vfs

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// Device describes a block device.
type Device struct {
	// ID stays with the device when its name changes. It is empty if the kernel knows of none.
	ID string
	// SectorSize is its logical one.
	SectorSize int
}

func (osFS) OpenDevice(path string, readOnly bool) (File, Device, error) {
	var st unix.Stat_t
	if unix.Stat(path, &st) != nil || st.Mode&unix.S_IFMT != unix.S_IFBLK {
		return nil, Device{}, ErrNotDevice
	}
	flags := os.O_RDWR
	if readOnly {
		flags = os.O_RDONLY
	}
	opened, err := OS.Open(path, flags|os.O_EXCL)
	if errors.Is(err, unix.EBUSY) {
		return nil, Device{}, &busyError{path, sysfsOf(st.Rdev).user()}
	} else if err != nil {
		return nil, Device{}, err
	}
	f := &deviceFile{osFile: opened.(*osFile)}
	f.inMemory = false // that was said of /dev
	sector, err := unix.IoctlGetUint32(f.fd, unix.BLKSSZGET)
	if locked, _ := unix.IoctlGetUint32(f.fd, unix.BLKROGET); locked != 0 && !readOnly {
		err = unix.EROFS // the kernel would say so only at each write
	}
	if err != nil {
		f.Close()
		return nil, Device{}, &fs.PathError{Op: "open", Path: path, Err: err}
	}
	f.unit = int64(max(int(sector), os.Getpagesize()))
	return f, Device{ID: sysfsOf(f.opened.Rdev).id(), SectorSize: int(sector)}, nil
}

type busyError struct{ path, user string }

func (e *busyError) Error() string { return fmt.Sprintf("%s is in use: %s", e.path, e.user) }
func (e *busyError) Unwrap() error { return unix.EBUSY }

func (e *busyError) Is(target error) bool { return target == ErrHeld && e.user != unknownUser }

// deviceFile is a block device that behaves as a file without holes.
type deviceFile struct {
	*osFile
	unit     int64 // what the cache and the device can both zero
	noZeroes atomic.Bool
	lost     atomic.Pointer[error] // an error of writeback that Sync has yet to report
}

func (f *deviceFile) Size() (int64, error) { return unix.Seek(f.fd, 0, io.SeekEnd) }

// SizeByName leaves the name out of it, since the side files do not follow that.
func (f *deviceFile) SizeByName() (int64, error) { return f.Size() }

func (f *deviceFile) NextHole(int64) (int64, error) { return f.Size() }

func (f *deviceFile) NextData(off int64) (int64, error) {
	size, err := f.Size()
	if err == nil && off >= size {
		err = unix.ENXIO
	}
	return off, err
}

func (*deviceFile) NextAllocated(off int64) (int64, error) { return off, nil }

func (*deviceFile) Room() (int64, bool) { return 0, false }

// Lock has nothing to add to the exclusive open, and an flock would keep udev away.
func (*deviceFile) Lock() error { return nil }

func (f *deviceFile) Sync() error {
	err := f.osFile.Sync()
	if lost := f.lost.Swap(nil); lost != nil {
		return *lost
	}
	return err
}

// Punch has the device zero the range, and free it if it can. A plain discard would
// not promise zeros.
func (f *deviceFile) Punch(off, size int64) error {
	end := off + size
	from, to := (off+f.unit-1)/f.unit*f.unit, end/f.unit*f.unit
	if from >= to || f.noZeroes.Load() {
		return f.overwrite(off, end)
	}
	// The kernel drops the cached writes first, and they stay dropped if the device then refuses.
	const written = unix.SYNC_FILE_RANGE_WAIT_BEFORE | unix.SYNC_FILE_RANGE_WRITE | unix.SYNC_FILE_RANGE_WAIT_AFTER
	if err := restart(func() error { return unix.SyncFileRange(f.fd, from, to-from, written) }); err != nil {
		f.lost.Store(new(err))
		return err
	}
	switch err := f.osFile.Punch(from, to-from); {
	case errors.Is(err, unix.EOPNOTSUPP):
		f.noZeroes.Store(true)
		return f.overwrite(off, end)
	case err != nil:
		return err
	}
	return errors.Join(f.overwrite(off, from), f.overwrite(to, end))
}

const overwriteStep = 64 << 10

var (
	zeros            [overwriteStep]byte
	overwriteBuffers = sync.Pool{New: func() any { return new([overwriteStep]byte) }}
)

// overwrite writes zeros only where there are none, so that a thin volume does not fill up.
func (f *deviceFile) overwrite(off, end int64) error {
	buf := overwriteBuffers.Get().(*[overwriteStep]byte)
	defer overwriteBuffers.Put(buf)
	for off < end {
		b := buf[:min(end-off, overwriteStep-off%overwriteStep)]
		n, err := f.Pread(b, off)
		if err != nil || n < len(b) || !bytes.Equal(b, zeros[:n]) {
			err = restart(func() (err error) {
				n, err = f.Pwrite(zeros[:len(b)], off)
				return err
			})
		}
		if err != nil {
			return err
		}
		off += int64(n)
	}
	return nil
}
