package rdmarw

import (
	"fmt"

	"github.com/iserctl/iserctl/pi"
	"github.com/iserctl/iserctl/verbs"
)

const (
	// minRegionLen holds the largest block and its tuple.
	minRegionLen = 4096 + pi.TupleLen
	// fairRegions is how many regions scarce memory is spread over. Several short
	// ones keep the link busy, where a single long one would not.
	fairRegions = 8
)

// Regions returns how many regions to ask a device for, and how long, for depth
// transfers of up to wireLen bytes each.
func Regions(caps verbs.Caps, depth, wireLen int) (n, regionLen int, err error) {
	n, regionLen = depth, min(wireLen, caps.MaxRegionLen)
	if memory := caps.MaxRegionMemory; memory > 0 {
		regionLen = min(regionLen, max(memory/fairRegions, minRegionLen), memory)
		n = min(n, memory/max(regionLen, 1))
	}
	if regionLen < minRegionLen {
		return 0, 0, fmt.Errorf("the RDMA device allows regions of %d bytes, and a block needs %d; "+
			"check the limit on locked memory (ulimit -l)", regionLen, minRegionLen)
	}
	return n, regionLen, nil
}
