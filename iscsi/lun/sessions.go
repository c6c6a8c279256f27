package lun

import "strings"

// Sessions names the sessions that carry a Disk's I/O. The ISID of each queue is
// ISID with the queue's number, from 0, XORed into its last byte.
type Sessions struct {
	InitiatorName string
	ISID          [6]byte
	Queues        int
}

func (s Sessions) isid(queue int) [6]byte {
	s.ISID[5] ^= byte(queue)
	return s.ISID
}

// has reports whether a login with that name and ISID replaces one of s. Names
// should be compared without case, but tgt, LIO and FreeBSD tell those apart.
func (s Sessions) has(name string, isid [6]byte) bool {
	return name == s.InitiatorName && [5]byte(isid[:]) == [5]byte(s.ISID[:]) && int(isid[5]^s.ISID[5]) < s.Queues
}

// Overlaps reports whether a login of s may replace a session of other, at the same
// target and in the same portal group. It ignores the case of names, as some targets do.
func (s Sessions) Overlaps(other Sessions) bool {
	for queue := range s.Queues {
		if strings.EqualFold(s.InitiatorName, other.InitiatorName) && other.has(other.InitiatorName, s.isid(queue)) {
			return true
		}
	}
	return false
}
