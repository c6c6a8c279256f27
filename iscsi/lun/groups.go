package lun

import (
	"sync"
	"sync/atomic"
)

// groups finds out whether all paths lead to one portal group. Only then can a login on any
// of them end the sessions of any other, and so stop a write that travels with its data.
// A path that has not taken a login yet may be in any group.
type groups struct {
	one atomic.Bool

	mu      sync.Mutex
	seen    pathSet
	first   string
	several bool // for good, since a path that has changed its group may do so again
}

// saw records that a login on p, which is one of so many paths, has ended up in group.
func (g *groups) saw(p *path, paths int, group string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.seen == 0 {
		g.first = group
	}
	g.seen |= p.bit()
	g.several = g.several || group != g.first
	g.one.Store(!g.several && g.seen == 1<<paths-1)
}
