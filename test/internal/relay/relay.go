// Package relay is a faulty network on loopback. Unlike package proxy it knows no
// protocol: it cuts, stalls, damages and holds back a TCP stream at any byte.
package relay

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"testing"
)

// A Relay forwards every connection that it accepts to one target.
type Relay struct {
	listener net.Listener
	running  sync.WaitGroup
	struck   [Linger + 1]atomic.Int64

	mu     sync.Mutex
	target string
	links  map[*link]struct{}
	plan   func() Fault
	broken bool
}

// Start listens on a free loopback port until the test ends.
func Start(t testing.TB, target string) *Relay {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	r := &Relay{listener: listener, target: target, links: map[*link]struct{}{}}
	// The test's own context ends before its clean-ups, which still log out through the relay.
	ctx, cancel := context.WithCancel(context.Background())
	r.running.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			r.running.Go(func() { r.serve(ctx, conn.(*net.TCPConn)) })
		}
	})
	t.Cleanup(func() {
		cancel()
		listener.Close()
		r.running.Wait()
	})
	return r
}

// Addr is the portal to give the initiator.
func (r *Relay) Addr() string { return r.listener.Addr().String() }

// SetTarget says where new connections go.
func (r *Relay) SetTarget(target string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.target = target
}

// Struck returns how many planned faults of that kind have happened.
func (r *Relay) Struck(k Kind) int { return int(r.struck[k].Load()) }

// SetPlan makes plan choose the fault of each new connection, one call at a time. With nil there is none.
func (r *Relay) SetPlan(plan func() Fault) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.plan = plan
}

func (r *Relay) each(f func(*link)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for l := range r.links {
		f(l)
	}
}

// Cut resets every connection, both ways.
func (r *Relay) Cut() { r.each(func(l *link) { l.cut() }) }

// SetBroken says whether new connections are reset as they come.
func (r *Relay) SetBroken(broken bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.broken = broken
}

// Hold keeps back what the present connections send to the target from now on.
func (r *Relay) Hold() { r.each(func(l *link) { l.holding.Store(true) }) }

// Held returns how many bytes are kept back.
func (r *Relay) Held() (n int) {
	r.each(func(l *link) { n += int(l.held.Load()) })
	return n
}

// Strand resets the initiator's side of the held connections. The target's side stays open.
func (r *Relay) Strand() {
	r.each(func(l *link) {
		if l.holding.Load() {
			reset(l.initiator)
		}
	})
}

// Release sends what stranded connections kept back, and waits until the target
// has answered that or hung up.
func (r *Relay) Release() {
	var released []*link
	r.each(func(l *link) {
		if l.holding.Load() {
			l.release()
			released = append(released, l)
		}
	})
	for _, l := range released {
		<-l.ended.Done()
	}
}

func (r *Relay) serve(ctx context.Context, initiator *net.TCPConn) {
	defer reset(initiator)
	r.mu.Lock()
	target := r.target
	r.mu.Unlock()
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", target)
	if err != nil {
		return
	}
	l := newLink(ctx, initiator, conn.(*net.TCPConn))
	l.count = func(k Kind) { r.struck[k].Add(1) }
	r.mu.Lock()
	r.links[l] = struct{}{}
	if r.broken {
		l.cut()
	} else if r.plan != nil {
		l.fault = r.plan()
	}
	r.mu.Unlock()

	l.run()
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.links, l)
}

func reset(c *net.TCPConn) {
	_ = c.SetLinger(0) // it may be closed already
	c.Close()
}
