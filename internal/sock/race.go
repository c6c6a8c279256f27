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
