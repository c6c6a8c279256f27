//go:build !race

package mem

import "golang.org/x/sys/unix"

// reserve maps memory outside the Go heap: a device may pin it, and it does
// not count towards the collector's pacing.
func reserve(size int) ([]byte, error) {
	return unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
}

func unreserve(b []byte) error { return unix.Munmap(b) }
