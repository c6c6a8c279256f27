package mem

import (
	"golang.org/x/sys/cpu"

	"github.com/iserctl/iserctl/verbs"
)

// Pool holds the regions of one connection, and ends with it: after a failed
// or flushed request a region's state in the device is unknown, so none is
// carried over. The caller's lock guards a Pool and its Leases.
type Pool struct {
	free []*Lease

	_ cpu.CacheLinePad // the next in memory may be another session's
}

// NewPool takes over the regions of a new connection.
func NewPool(regions []verbs.Region) *Pool {
	leases := make([]Lease, len(regions))
	p := &Pool{free: make([]*Lease, len(regions))}
	for i, r := range regions {
		leases[i].region = r
		p.free[len(regions)-1-i] = &leases[i]
	}
	return p
}

// Get lends the region that was returned last, or nil if all are out.
func (p *Pool) Get() *Lease {
	if len(p.free) == 0 {
		return nil
	}
	l := p.free[len(p.free)-1]
	p.free = p.free[:len(p.free)-1]
	return l
}

// Put takes back a Lease that is unused or finished.
func (p *Pool) Put(l *Lease) {
	l.move(idle, idle)
	p.free = append(p.free, l)
}
