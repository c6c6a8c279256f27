package nbd

import (
	"context"
	"sync"

	"github.com/iserctl/iserctl/block"
)

// A SharedDisk fails one flush of each client for a loss of writes. The next Server's Disk
// knows only that somebody has yet to hear of one, and would tell everybody. So the old
// Server flushes in each client's name. If that works, the client has nothing to hear
// and nothing left to lose, and the new Server takes the Disk's report in its place.

// ownTag marks a flush that the client has not asked for.
const ownTag = maxRequests

// startOwnFlush needs a Kick. The result goes to r.ownFlush.
func (r *replier) startOwnFlush() {
	r.ownFlush = make(chan error, 1)
	r.conn.disk.Submit(&block.Request{Op: block.OpFlush, Owner: r, Tag: ownTag})
}

// leaveAll takes idle clients from the Disk, and reports whether their flushed fields are valid.
func (s *Server) leaveAll(ctx context.Context, conns []*conn) bool {
	_, shared := s.disk.(block.SharedDisk)
	for _, c := range conns {
		// A failure that it is only owed must stay with the Disk, since there may be no next Server.
		if c.flushed = shared && c.leave != nil && !c.out.owesFlushError() && ctx.Err() == nil; c.flushed {
			c.out.startOwnFlush()
		}
	}
	s.disk.Kick()
	done := make(chan struct{})
	go func() {
		defer close(done)
		for _, c := range conns {
			if c.flushed && <-c.out.ownFlush != nil {
				c.flushed = false
				c.out.keepFailures([]*slot{{Request: block.Request{Op: block.OpFlush}, status: statusIO}})
			}
			c.leaveDisk()
		}
	}()
	select {
	case <-done:
		return true
	case <-ctx.Done():
		return false
	}
}

// joinAll makes adopted clients known to the Disk, all before the first hears of a loss,
// since later ones would not. No client may be served until wait has returned.
func (s *Server) joinAll(conns []*conn) (wait func()) {
	var flushed []*conn
	for _, c := range conns {
		if c.terms.stage == transmitting {
			if c.leave = c.out.join(); c.flushed {
				flushed = append(flushed, c)
			}
		}
	}
	shared, ok := s.disk.(block.SharedDisk)
	if !ok || flushed == nil {
		return func() {}
	}
	// The loss may also wait for a writer that has left. This one keeps it for the next to join.
	absent := new(replier)
	shared.Join(absent)
	for _, c := range flushed {
		c.out.startOwnFlush()
	}
	s.disk.Kick()
	return sync.OnceFunc(func() {
		for _, c := range flushed {
			<-c.out.ownFlush
		}
		shared.Leave(absent, block.Departure{Wrote: true})
	})
}

func (c *conn) leaveDisk() {
	if c.leave != nil {
		c.leave()
	}
}
