//go:build race

package sock

import (
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// raceAccess shows the race detector that the kernel wrote or read the first n
// bytes of iov.
func raceAccess(iov []unix.Iovec, n int, wrote bool) {
	for i := 0; n > 0; i++ {
		part := min(n, int(iov[i].Len))
		if wrote {
			runtime.RaceWriteRange(unsafe.Pointer(iov[i].Base), part)
		} else {
			runtime.RaceReadRange(unsafe.Pointer(iov[i].Base), part)
		}
		n -= part
	}
}

// wire stands for all sockets: as in package syscall, what comes before a write
// comes before the reads that follow it.
var wire int

func raceRelease() { runtime.RaceReleaseMerge(unsafe.Pointer(&wire)) }

func raceAcquire() { runtime.RaceAcquire(unsafe.Pointer(&wire)) }
