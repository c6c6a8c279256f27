package connect

import (
	"cmp"
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/internal/base/size"
)

// MemlockNote explains a depth that the locked-memory limit has lowered from the
// one that o asks for. It is empty for any other depth.
func (o *Options) MemlockNote(depth, transfer int) string {
	var limit unix.Rlimit
	asked := cmp.Or(o.Depth, MaxDepth)
	if o.Provider != ProviderRDMACore || depth >= asked ||
		unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit) != nil || limit.Cur == unix.RLIM_INFINITY {
		return ""
	}
	return fmt.Sprintf("the locked-memory limit of %v allows only %d commands of %v at a time, not %d; "+
		`raise it with "ulimit -l" or LimitMEMLOCK= in the systemd unit`, size.Bytes(limit.Cur), depth, size.Bytes(transfer), asked)
}
