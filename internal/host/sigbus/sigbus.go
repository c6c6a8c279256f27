//go:build amd64 || arm64

package sigbus

import (
	"sync"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The handlers in assembly use these.
//
//nolint:unused // the linter reads no assembly
const (
	slots = 512
	// singly is how many faults replace one page each. A later one replaces the rest
	// of its mapping, since the kernel bounds the number of mappings.
	singly = 4096

	infoCodeAt = 8 // in siginfo_t
	infoAddrAt = 16
	noPage     = 2 // BUS_ADRERR. Memory that has failed still ends the process.

	sysMmap    = unix.SYS_MMAP
	protection = unix.PROT_READ | unix.PROT_WRITE
	flags      = unix.MAP_FIXED | unix.MAP_PRIVATE | unix.MAP_ANONYMOUS | unix.MAP_NORESERVE
)

// area never changes, so that the handler needs no lock.
type area struct {
	start, end, page uintptr
	faults           *atomic.Uint32
}

var (
	table [slots]atomic.Pointer[area]
	// previous is the runtime's handler, which gets every other fault.
	previous uintptr //nolint:unused // by the assembly
)

// handlerAddress returns the handler, which has C's calling convention and uses no stack.
func handlerAddress() uintptr

// install changes only the handler, and keeps the runtime's flags, mask and restorer.
var install = sync.OnceValue(func() bool {
	const ignore = 1 // SIG_IGN, and above SIG_DFL
	var action struct{ handler, flags, restorer, mask uintptr }
	size := unsafe.Sizeof(action.mask)
	_, _, errno := unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(unix.SIGBUS), 0, uintptr(unsafe.Pointer(&action)), size, 0, 0)
	if errno != 0 || action.handler <= ignore {
		return false
	}
	previous, action.handler = action.handler, handlerAddress()
	_, _, errno = unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(unix.SIGBUS), uintptr(unsafe.Pointer(&action)), 0, size, 0, 0)
	return errno == 0
})

// Cover protects a mapping, whose pages have pageSize bytes. A fault in it raises faults
// before anyone can see the zeros. Call uncover before the mapping is removed. It is nil
// if the mapping could not be covered.
func Cover(mapping []byte, pageSize int, faults *atomic.Uint32) (uncover func()) {
	if !install() {
		return nil
	}
	start := uintptr(unsafe.Pointer(&mapping[0]))
	a := &area{start: start, end: start + uintptr(len(mapping)), page: uintptr(pageSize), faults: faults}
	for i := range table {
		if slot := &table[i]; slot.CompareAndSwap(nil, a) {
			return func() { slot.CompareAndSwap(a, nil) }
		}
	}
	return nil
}
