package vfs

import (
	"errors"
	"unsafe"

	"golang.org/x/sys/unix"
)

// fiemap is the argument of FS_IOC_FIEMAP, with room for one extent.
type fiemap struct {
	start, length           uint64
	flags, mapped, count, _ uint32
	logical                 uint64
	_                       [48]byte
}

const fiemapCall = 0xc020660b

func (f *osFile) NextAllocated(off int64) (int64, error) {
	data, err := f.NextData(off)
	if errors.Is(err, unix.ENXIO) {
		data, err = f.Size()
	}
	if err != nil || data <= off {
		return off, err
	}
	// A file system that does not know the call has only the holes that lseek shows.
	m := fiemap{start: uint64(off), length: uint64(data - off), count: 1}
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(f.fd), fiemapCall, uintptr(unsafe.Pointer(&m))); errno == 0 && m.mapped > 0 {
		return min(max(int64(m.logical), off), data), nil
	}
	return data, nil
}
