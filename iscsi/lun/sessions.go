package lun

import (
	"slices"
	"strings"
)

// Sessions names the sessions that carry a Disk's I/O. The ISID of each is ISID with a
// number XORed into its last byte: that of its queue, from 0, plus 16 times that of its path
// if Paths is set.
type Sessions struct {
	InitiatorName string
	ISID          [6]byte
	Queues        int
	// Paths is 0 if the sessions have the same ISIDs on every path. With Config.Spread it
	// is the number of paths, which each have their own.
	Paths int
}

// isids returns those of the queues on a path.
func (s Sessions) isids(path int) [][6]byte {
	if s.Paths == 0 {
		path = 0
	}
	var all [][6]byte
	for queue := range s.Queues {
		isid := s.ISID
		isid[5] ^= byte(path*MaxQueues + queue)
		all = append(all, isid)
	}
	return all
}

// allISIDs returns those of every path.
func (s Sessions) allISIDs() (all [][6]byte) {
	for path := range max(s.Paths, 1) {
		all = append(all, s.isids(path)...)
	}
	return all
}

// Overlaps reports whether a login of s may replace a session of other, at the same
// target and in the same portal group. It ignores the case of names, as some targets do.
func (s Sessions) Overlaps(other Sessions) bool {
	theirs := other.allISIDs()
	return strings.EqualFold(s.InitiatorName, other.InitiatorName) &&
		slices.ContainsFunc(s.allISIDs(), func(isid [6]byte) bool { return slices.Contains(theirs, isid) })
}
