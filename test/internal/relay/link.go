package relay

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// Kind is what goes wrong.
type Kind uint8

// The kinds of fault.
const (
	// Cut resets the connection.
	Cut Kind = iota + 1
	// Stall stops one direction for the fault's Time.
	Stall
	// Damage flips a bit. The connection is cut after the fault's Time, in case
	// the bit was part of a length, and its reader waits for bytes that never come.
	Damage
	// Linger keeps back what follows towards the target, resets the initiator's
	// side, and delivers it after the fault's Time, like a network that was slow to drain.
	Linger
)

// A Fault strikes once a connection has carried At bytes in one direction.
// After a Stall, the connection is cut when it has carried twice as many.
type Fault struct {
	Kind     Kind
	ToTarget bool // always, for Linger
	At       int
	Time     time.Duration
}

// link is one relayed connection.
type link struct {
	initiator, target *net.TCPConn
	fault             Fault
	count             func(Kind)

	ended    context.Context
	cut      context.CancelFunc
	released context.Context
	release  context.CancelFunc
	holding  atomic.Bool
	held     atomic.Int64
}

func newLink(ctx context.Context, initiator, target *net.TCPConn) *link {
	l := &link{initiator: initiator, target: target}
	l.ended, l.cut = context.WithCancel(ctx)
	l.released, l.release = context.WithCancel(l.ended)
	return l
}

func (l *link) run() {
	var both sync.WaitGroup
	context.AfterFunc(l.ended, func() {
		reset(l.initiator)
		reset(l.target)
	})
	both.Go(func() { l.forward(l.initiator, l.target, true) })
	both.Go(func() { l.forward(l.target, l.initiator, false) })
	both.Wait()
	l.cut()
}

func (l *link) forward(from, to *net.TCPConn, toTarget bool) {
	fault := l.fault
	if toTarget != (fault.ToTarget || fault.Kind == Linger) {
		fault = Fault{}
	}
	var kept []byte
	buf := make([]byte, 64<<10)
	for passed := 0; ; {
		room := len(buf)
		if fault.Kind != 0 { // the byte at the fault comes in a read of its own
			room = min(room, max(fault.At-passed, 1))
		}
		n, err := from.Read(buf[:room])
		if n > 0 && fault.Kind != 0 && passed >= fault.At {
			fault = l.strike(fault, buf)
		}
		passed += n
		switch {
		case l.ended.Err() != nil:
			return
		case l.holding.Load() && toTarget:
			kept = append(kept, buf[:n]...)
			l.held.Add(int64(n))
			if err != nil {
				<-l.released.Done()
				_, _ = to.Write(kept) // the target may have hung up
				time.AfterFunc(time.Second, l.cut)
				return
			}
		case l.holding.Load(): // what the target says goes nowhere
			if err != nil || l.released.Err() != nil {
				<-l.released.Done()
				l.cut()
			}
		case errors.Is(err, io.EOF):
			_ = to.CloseWrite()
			return
		case err != nil:
			l.cut()
		default:
			if _, err := to.Write(buf[:n]); err != nil && !l.holding.Load() {
				l.cut()
			}
		}
	}
}

// strike applies f to the byte at the start of b, and returns the next fault.
func (l *link) strike(f Fault, b []byte) Fault {
	l.count(f.Kind)
	switch f.Kind {
	case Cut:
		l.cut()
	case Stall:
		select {
		case <-time.After(f.Time):
		case <-l.ended.Done():
		}
		return Fault{Kind: Cut, At: 2 * f.At}
	case Damage:
		b[0] ^= 1 << (f.At % 8)
		time.AfterFunc(f.Time, l.cut)
	case Linger:
		l.holding.Store(true)
		time.AfterFunc(f.Time/4, func() { reset(l.initiator) })
		time.AfterFunc(f.Time, l.release)
	}
	return Fault{}
}
