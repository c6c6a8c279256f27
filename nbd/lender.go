package nbd

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/iserctl/iserctl/block"
)

const (
	// sweepPeriod is how long a client may sit on the Disk's memory while another
	// gets none. It is found out within twice that.
	sweepPeriod = 100 * time.Millisecond
	// busySweeps is how many periods it has while the others only wait their turn.
	// Busy clients always do, and their reads should not be run twice.
	busySweeps = 5
	// largeRequest is the size above which requests wait for memory one at a time.
	// Small ones then wait behind one of them, and not behind one from each client.
	largeRequest = 1 << 20
)

// lender is where a Server's connections wait for the Disk's memory. While any
// does, it has sweep called now and then. That costs the requests no timer.
type lender struct {
	disk         block.Disk
	large        chan struct{} // is full while a large request waits in the Disk
	begun, ended atomic.Int64  // calls of borrow that have begun, and ended
	armed        atomic.Bool
	timer        *time.Timer

	// These are the sweep's, under the Server's lock.
	sweeps      int
	begunBefore int64
}

func newLender(disk block.Disk, sweep func()) *lender {
	l := &lender{disk: disk, large: make(chan struct{}, 1)}
	l.timer = time.AfterFunc(time.Hour, func() {
		sweep()
		if l.armed.Store(false); l.waiting() > 0 {
			l.arm()
		}
	})
	l.timer.Stop()
	return l
}

func (l *lender) waiting() int64 { return l.begun.Load() - l.ended.Load() }

func (l *lender) arm() {
	if l.armed.CompareAndSwap(false, true) {
		l.timer.Reset(sweepPeriod)
	}
}

// borrow is the Disk's Borrow.
func (l *lender) borrow(ctx context.Context, n int) ([]byte, error) {
	l.begun.Add(1)
	defer l.ended.Add(1)
	l.arm()
	if n > largeRequest {
		select {
		case l.large <- struct{}{}:
			defer func() { <-l.large }()
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return l.disk.Borrow(ctx, n)
}

// borrow waits for the buffer of a whole request. Such a wait is no reason to hurry
// c itself: a lone client may use all of the memory, at its own pace.
func (c *conn) borrow(ctx context.Context, n int) ([]byte, error) {
	c.waiting.Add(1)
	defer c.waiting.Add(-1)
	return c.lender.borrow(ctx, n)
}

// sweep takes the memory from each client that keeps another waiting.
func (s *Server) sweep() {
	s.mu.Lock()
	defer s.mu.Unlock()
	l := s.lender
	starving := l.ended.Load() < l.begunBefore // one wait has lasted the whole period
	l.begunBefore = l.begun.Load()
	l.sweeps++
	for p := range s.peers {
		c, isClient := p.(*conn)
		if !isClient {
			continue
		}
		contended := l.waiting() > c.waiting.Load()
		if late := c.overdueSince(&c.swept); contended && starving {
			c.shed(late)
		}
		if l.sweeps%busySweeps == 0 {
			if late := c.overdueSince(&c.sweptBusy); contended {
				c.shed(late)
			}
		}
	}
}
