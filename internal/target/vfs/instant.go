//go:build !race && (amd64 || arm64)

package vfs

import (
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// preadInstant and pwriteInstant are for a file in memory. They do not tell the
// scheduler, which would pass this thread's work to another during a long copy.

func preadInstant(fd int, b []byte, off int64) (int, error) {
	return instant(unix.SYS_PREAD64, fd, b, off)
}

func pwriteInstant(fd int, b []byte, off int64) (int, error) {
	return instant(unix.SYS_PWRITE64, fd, b, off)
}

func instant(trap uintptr, fd int, b []byte, off int64) (int, error) {
	n, _, errno := syscall.RawSyscall6(trap, uintptr(fd), uintptr(unsafe.Pointer(&b[0])), uintptr(len(b)), uintptr(off), 0, 0)
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}
