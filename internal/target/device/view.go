package device

import "github.com/iserctl/iserctl/iscsi/scsi"

// view is the units that a Nexus may reach. It never changes: a new one takes its place.
type view struct {
	ordered  []*link
	byNumber map[int]*link
}

// find returns nil for a LUN that is missing or is another user's. Nothing tells the two apart.
func (n *Nexus) find(lun scsi.LUN) *link {
	if number, valid := lun.Number(); valid {
		return n.view.Load().byNumber[number]
	}
	return nil
}

// look gives n a view of the server's units, and reports whether it differs from
// the last. The caller holds the server's lock.
func (n *Nexus) look() (changed bool) {
	last, next := n.view.Load(), &view{byNumber: make(map[int]*link)}
	for _, l := range last.ordered {
		if !l.stranger.Load() {
			n.former[l.unit.number] = l.unit.ID()
		}
	}
	for _, u := range n.server.units {
		if u.admits(n.user) {
			l := n.linkTo(u)
			next.ordered, next.byNumber[u.number] = append(next.ordered, l), l
		}
	}
	n.view.Store(next)
	for _, l := range last.ordered {
		if next.byNumber[l.unit.number] != l {
			changed = true
			l.withdrawn.Store(true)
		}
	}
	return changed || len(next.ordered) != len(last.ordered)
}

// linkTo returns a link that is ready to go into a view.
func (n *Nexus) linkTo(u *unit) *link {
	l := n.links[u]
	if l == nil {
		l = &link{nexus: n, unit: u}
		l.attention.Store(n.server.firstAttention(portUnit{n.port, u}))
		l.blocks.Store(u.Blocks())
		n.links[u], u.links[n] = l, l
		id, ok := n.former[u.number]
		l.stranger.Store(ok && id != u.ID())
		if ok { // a reset may have come since the last command under this number
			l.clears.Store(n.clears.Add(1))
		}
	}
	l.withdrawn.Store(false)
	return l
}
