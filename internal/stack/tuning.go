package stack

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/internal/size"
)

// fullDepth is lun.Info.Depth when nothing has lowered it.
const fullDepth = 119

// MemlockNote explains a depth that the locked-memory limit has lowered. It is
// empty for any other depth.
func MemlockNote(provider string, depth, transfer int) string {
	var limit unix.Rlimit
	if provider != ProviderRDMACore || depth >= fullDepth ||
		unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit) != nil || limit.Cur == unix.RLIM_INFINITY {
		return ""
	}
	return fmt.Sprintf("the locked-memory limit of %v allows only %d commands of %v at a time, not %d; "+
		`raise it with "ulimit -l" or LimitMEMLOCK= in the systemd unit`, size.Bytes(limit.Cur), depth, size.Bytes(transfer), fullDepth)
}
