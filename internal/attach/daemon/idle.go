package daemon

import (
	"context"
	"runtime/debug"
	"time"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/connect/option"
	"github.com/iserctl/iserctl/internal/frontend"
	"github.com/iserctl/iserctl/iscsi/lun"
)

// idleAfter is how long a disk must move no data before its buffers go back to the kernel.
const idleAfter = 4 * time.Second

// mayFreeBuffers is false for a kernel device, which must not need new pages when memory is short.
// It is false for an RDMA device too, which would go on using the old pages.
func mayFreeBuffers(opts *option.Login) bool {
	return !frontend.KindOf(opts).IsDevice() && (opts.Provider == connect.ProviderIWARP || opts.Provider == connect.ProviderTCP)
}

// whenIdle calls rest once each time that moved stops growing, until ctx ends.
func whenIdle(ctx context.Context, moved func() uint64, rest func()) {
	ticker := time.NewTicker(idleAfter)
	defer ticker.Stop()
	var seen, rested uint64
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		if now := moved(); now != seen {
			seen = now
		} else if now != rested {
			rested = now
			rest()
		}
	}
}

// activity grows with all that takes memory. A reconnect leaves the buffers of the old connections as garbage.
func activity(s lun.Stats) uint64 { return s.ReadBytes + s.WriteBytes + s.Reconnects }

// shrink gives back what an idle disk does not need. Go by itself keeps up to twice the live heap.
func shrink(disk block.Lender) {
	freeBuffers(disk)
	debug.FreeOSMemory()
}

// freeBuffers drops the pages that are not on loan. It borrows them, so that nobody can be using them.
func freeBuffers(disk block.Lender) {
	const piece = 256 << 10
	for buf := disk.TryBorrow(piece); buf != nil; buf = disk.TryBorrow(piece) {
		defer disk.Return(buf)
		_ = unix.Madvise(buf, unix.MADV_DONTNEED) // if it fails, they stay
	}
}
