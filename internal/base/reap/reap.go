// Package reap lets a thread that sleeps in the kernel anyway, such as that of a ublk
// queue, also take the completions of the connections that it sends on. A request then
// starts and ends on one thread, and no other is woken for it.
//
// A queue of a Disk has a Group, which reaches each of its connections in the context of the
// dial. While a thread attends the Group, those lend it their work. Before and after, each
// does its own. So neither side depends on when the other comes or goes.
package reap

import (
	"context"
	"sync"
	"sync/atomic"
)

// Group is where connections meet a thread. The zero value has none of either.
type Group struct {
	offered atomic.Bool

	mu      sync.Mutex
	wake    func() // of the thread; nil unless one attends
	offers  []*Loan
	waiting map[*Loan]func()
}

// Queue is a block.Queue whose connections join a Group.
type Queue interface{ ReapGroup() *Group }

type contextKey struct{}

// With returns a context whose connections join g.
func With(ctx context.Context, g *Group) context.Context {
	return context.WithValue(ctx, contextKey{}, g)
}

// From returns the Group of With, or nil.
func From(ctx context.Context) *Group {
	g, _ := ctx.Value(contextKey{}).(*Group)
	return g
}

// Loan is the work of one connection.
type Loan struct {
	// FD gets input when there is work.
	FD int
	// Work does a bounded amount of it and never waits. readable says that FD may have got
	// input since the last call. After a call with polling, neither FD nor Wake tells of
	// new work until the next without. If it reports true, the thread must call Return.
	Work func(readable, polling bool) (ended bool)

	due      atomic.Bool
	wake     atomic.Pointer[func()]
	returned chan struct{}
}

// Join has attended called, under a lock, whenever a thread starts to attend g, and at
// once if one does. The connection should then call Lend.
func (g *Group) Join(l *Loan, attended func()) (leave func()) {
	l.returned = make(chan struct{}, 1)
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.waiting == nil {
		g.waiting = map[*Loan]func(){}
	}
	if g.waiting[l] = attended; g.wake != nil {
		attended()
	}
	return func() {
		g.mu.Lock()
		defer g.mu.Unlock()
		delete(g.waiting, l)
	}
}

// Lend returns when the thread has given l back, or at once if there is no thread.
func (g *Group) Lend(l *Loan) {
	g.mu.Lock()
	wake := g.wake
	if wake != nil {
		l.wake.Store(&wake)
		g.offers = append(g.offers, l)
		g.offered.Store(true)
	}
	g.mu.Unlock()
	if wake != nil {
		wake()
		<-l.returned
	}
}

// Wake has the thread call Work, for a reason that FD does not show. The first call of
// a loan needs none.
func (l *Loan) Wake() {
	l.due.Store(true)
	if wake := l.wake.Load(); wake != nil {
		(*wake)()
	}
}

// Attend makes the caller the thread of g, until Leave. After each call of wake, which
// may also come later than that, it must look at Offers and at what is Due.
func (g *Group) Attend(wake func()) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.wake = wake
	for _, attended := range g.waiting {
		attended()
	}
}

// Offers returns the loans that are new. The thread watches each FD, and calls Work once.
func (g *Group) Offers() []*Loan {
	if !g.offered.Load() {
		return nil
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	offers := g.offers
	g.offers = nil
	g.offered.Store(false)
	return offers
}

// Due reports whether Wake was called since it last did.
func (l *Loan) Due() bool { return l.due.Load() && l.due.Swap(false) }

// Return gives l back. The thread no longer watches FD.
func (l *Loan) Return() { l.returned <- struct{}{} }

// Leave comes before the thread returns the loans that it has.
func (g *Group) Leave() {
	g.mu.Lock()
	g.wake = nil
	g.mu.Unlock()
	for _, l := range g.Offers() {
		l.Return()
	}
}
