package connect

import (
	"cmp"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/base/size"
)

const (
	// MaxDepth is the default and the limit of Options.Depth.
	MaxDepth = 119
	// DefaultPing is the default of both Options.PingInterval and Options.PingTimeout.
	DefaultPing = 5 * time.Second

	// MaxTimer is the limit of those two and of Options.LoginTimeout.
	MaxTimer = 24 * time.Hour
	minTimer = 100 * time.Millisecond
)

func (o *Options) checkTuning() error {
	if o.Depth < 0 || o.Depth > MaxDepth {
		return exit.Errorf(exit.BadArgument, "--depth must be from 1 to %d; --queues gives more commands in flight", MaxDepth)
	}
	check := func(flag string, timer time.Duration) error {
		if timer != 0 && (timer < minTimer || timer > MaxTimer) {
			return exit.Errorf(exit.BadArgument, "%s must be from %v to %gh", flag, minTimer, MaxTimer.Hours())
		}
		return nil
	}
	return cmp.Or(check("--login-timeout", o.LoginTimeout), check("--ping-interval", o.PingInterval), check("--ping-timeout", o.PingTimeout))
}

// sessionDepth has room for the one command that a LUN keeps for its own questions.
func (o *Options) sessionDepth() int { return cmp.Or(o.Depth, MaxDepth) + 1 }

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
