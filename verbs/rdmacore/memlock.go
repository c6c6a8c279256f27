//go:build cgo

package rdmacore

import (
	"fmt"
	"math"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/internal/base/capability"
	"github.com/iserctl/iserctl/verbs"
)

const (
	// maxRegionMemory gives each of a hundred commands 128 KiB. More would make
	// logins slower and the link no busier.
	maxRegionMemory = 16 << 20
	// maxArenaMemory is how much of the arena is pinned, from its start. The lowest
	// pages are used first, so few buffers lie beyond and need a copy.
	maxArenaMemory = 16 << 20

	// Under a limit, a connection is offered a queue entry for each bytesPerRequest of
	// its share, and never less than these. Open then says what even that needs.
	bytesPerRequest = 16 << 10
	minSendQueue    = 64
	minRegionMemory = 32 << 10

	unlimited = math.MaxInt
)

// ledger is what all connections of the process have pinned, or may yet pin.
// The kernel counts in the same way: by process, and overlaps twice.
var ledger struct {
	sync.Mutex
	total int
}

// account is one connection's part of the ledger, whose lock guards it.
type account struct{ bytes int }

// takeShare lowers caps to a part of what the limit has left, and holds that part
// so that connections which start together do not count on the same memory. A
// listener leaves more, since it cannot know how many will come.
func (a *account) takeShare(caps *verbs.Caps, accepted bool) {
	limit := lockLimit()
	if limit == unlimited {
		return
	}
	ledger.Lock()
	defer ledger.Unlock()
	left := max(limit-ledger.total, 0)
	share := left / 2
	if accepted {
		share = left / 3
	}
	share = min(share, 2*maxRegionMemory)
	caps.MaxRegionMemory = min(caps.MaxRegionMemory, max(share/8*5, minRegionMemory))
	caps.MaxSendQueue = min(caps.MaxSendQueue, max(share/bytesPerRequest, minSendQueue))
	a.set(share)
}

func (a *account) set(bytes int) {
	ledger.total += bytes - a.bytes
	a.bytes = bytes
}

// settle replaces the share by what the connection needs.
func (a *account) settle(bytes int) error {
	limit := lockLimit()
	ledger.Lock()
	defer ledger.Unlock()
	if need := ledger.total - a.bytes + bytes; need > limit {
		return lockError(need, limit)
	}
	a.set(bytes)
	return nil
}

// takeSpare adds bytes that only save time, if half of the limit stays free for
// connections that cannot do without.
func (a *account) takeSpare(bytes int) bool {
	limit := lockLimit()
	ledger.Lock()
	defer ledger.Unlock()
	if ledger.total+bytes > limit/2 {
		return false
	}
	a.set(a.bytes + bytes)
	return true
}

// returnSpare undoes takeSpare.
func (a *account) returnSpare(bytes int) {
	ledger.Lock()
	defer ledger.Unlock()
	a.set(a.bytes - bytes)
}

func (a *account) close() {
	ledger.Lock()
	defer ledger.Unlock()
	a.set(0)
}

// lockError advises twice the need, because a higher limit gives the connection a
// larger share, of up to half of it, and so raises the need too.
func lockError(need, limit int) error {
	kib := 2 * ((need + 1023) / 1024)
	return fmt.Errorf(`the process needs %d bytes of locked memory, and its limit is %d; `+
		`raise that to at least %d KiB with "ulimit -l" or LimitMEMLOCK= in the systemd unit`, need, limit, kib)
}

// lockLimit returns the bytes that the process may pin.
func lockLimit() int {
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit) != nil || limit.Cur >= unlimited || capability.OnHost().Has(unix.CAP_IPC_LOCK) {
		return unlimited
	}
	return int(limit.Cur)
}
