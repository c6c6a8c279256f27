// Package bench puts a load on a disk and measures it, without NBD in between.
package bench

import (
	"fmt"
	"strings"
	"time"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/base/size"
)

// Patterns lists the values of Load.Pattern. The names are fio's.
const Patterns = "read|write|rw|randread|randwrite|randrw"

const maxDepth = 4096

// Load says what to do to a disk.
type Load struct {
	Pattern   string
	MixReads  int        // the percentage of reads in rw and randrw
	BlockSize size.Bytes // of one request
	Depth     int        // requests in flight, over all queues
	Queues    int        // goroutines that submit; at least 1
	Duration  time.Duration
}

func (l Load) random() bool { return strings.HasPrefix(l.Pattern, "rand") }

// Mixed reports whether the pattern has both reads and writes.
func (l Load) Mixed() bool { return strings.TrimPrefix(l.Pattern, "rand") == "rw" }

// Writes reports whether the load can destroy data.
func (l Load) Writes() bool { return l.readPercent() < 100 }

// readPercent is negative for an unknown pattern.
func (l Load) readPercent() int {
	switch strings.TrimPrefix(l.Pattern, "rand") {
	case "read":
		return 100
	case "write":
		return 0
	case "rw":
		return l.MixReads
	}
	return -1
}

// Check refuses a load that no disk could take. Its errors name the flags of iserctl bench.
func (l Load) Check() error {
	switch {
	case l.MixReads < 0 || l.MixReads > 100:
		return badf("--read-percent must be from 0 to 100")
	case l.readPercent() < 0:
		return badf("--pattern %q is not one of %s", l.Pattern, Patterns)
	case l.BlockSize <= 0 || l.BlockSize > block.MaxPayload || l.BlockSize%512 != 0:
		return badf("--block-size must be a multiple of 512, up to %v", size.Bytes(block.MaxPayload))
	case l.Queues < 1:
		return badf("--queues must be at least 1")
	case l.Depth < l.Queues || l.Depth > maxDepth:
		return badf("--depth must be at least --queues, which is %d, and at most %d", l.Queues, maxDepth)
	case l.Duration <= 0:
		return badf("--duration must be above 0")
	}
	return nil
}

func (l Load) fits(g block.Geometry) error {
	switch {
	case int(l.BlockSize)%g.BlockSize != 0:
		return badf("--block-size must be a multiple of the LUN's, which is %d", g.BlockSize)
	case int64(l.BlockSize) > g.Size:
		return badf("--block-size is more than the whole LUN, which has %d bytes", g.Size)
	case l.Writes() && g.ReadOnly:
		return fmt.Errorf("%w; use --pattern read or randread", block.ErrReadOnly)
	}
	return nil
}

func badf(format string, args ...any) error { return exit.Errorf(exit.BadArgument, format, args...) }
