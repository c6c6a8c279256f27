package sock

import "golang.org/x/sys/unix"

// leastBacklog is more than pings and their answers add up to.
const leastBacklog = 1 << 10

// Drain watches a TCP peer take in what waits in the send buffer. On a slow link that
// is the only sign of life during a large write, since a ping waits behind it.
// The zero value is ready. It is not safe for concurrent use.
type Drain struct {
	acked, taken uint64
	backlog      bool
}

// Taken counts the bytes that the peer has acknowledged after a call found a backlog.
// What it takes at once is left out: a dead program's kernel does that too.
func (d *Drain) Taken(c *Conn) uint64 {
	_ = c.raw.Control(func(fd uintptr) { // a closed socket takes no more
		info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO)
		if err != nil {
			return
		}
		if d.backlog {
			d.taken += info.Bytes_acked - d.acked
		}
		waiting, _ := unix.IoctlGetInt(int(fd), unix.SIOCOUTQ)
		d.acked, d.backlog = info.Bytes_acked, waiting >= leastBacklog
	})
	return d.taken
}
