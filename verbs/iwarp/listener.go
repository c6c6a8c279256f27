package iwarp

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/iserctl/iserctl/verbs"
)

const (
	// requestTimeout is how long a peer has for its MPA Request, and the
	// consumer for accepting it.
	requestTimeout = 10 * time.Second
	// maxPending limits the connections that nobody has accepted. One more
	// drops the oldest, so that silent peers cannot keep a good one out.
	maxPending = 128
	// acceptPause follows a failed accept, which means that the system is short
	// of descriptors or memory.
	acceptPause = 50 * time.Millisecond
)

// listener reads MPA Requests, each on a goroutine of its own.
type listener struct {
	tcp     net.Listener
	timeout time.Duration
	ready   chan *endpoint
	closed  context.Context
	stop    context.CancelFunc
	running sync.WaitGroup

	mu      sync.Mutex
	pending []*arrival // oldest first
}

// arrival is a connection that Accept has not returned yet.
type arrival struct {
	drop context.CancelFunc
}

func newListener(tcp net.Listener, timeout time.Duration) *listener {
	l := &listener{tcp: tcp, timeout: timeout, ready: make(chan *endpoint)}
	l.closed, l.stop = context.WithCancel(context.Background())
	l.running.Go(l.run)
	return l
}

func (l *listener) Addr() net.Addr { return l.tcp.Addr() }

func (l *listener) Accept() (verbs.Endpoint, error) {
	select {
	case e := <-l.ready:
		return e, nil
	case <-l.closed.Done():
		return nil, net.ErrClosed
	}
}

func (l *listener) Close() error {
	err := l.tcp.Close()
	l.stop()
	l.running.Wait()
	return err
}

func (l *listener) run() {
	for {
		tcp, err := l.tcp.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			time.Sleep(acceptPause)
			continue
		}
		ctx, drop := context.WithTimeout(l.closed, l.timeout)
		a := &arrival{drop}
		l.admit(a)
		l.running.Go(func() {
			defer l.forget(a)
			l.greet(ctx, tcp.(*net.TCPConn))
		})
	}
}

func (l *listener) admit(a *arrival) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.pending) == maxPending {
		l.pending[0].drop()
		l.pending = slices.Delete(l.pending, 0, 1)
	}
	l.pending = append(l.pending, a)
}

func (l *listener) forget(a *arrival) {
	a.drop()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.pending = slices.DeleteFunc(l.pending, func(b *arrival) bool { return a == b })
}

// greet reads a peer's Request and offers it to Accept.
func (l *listener) greet(ctx context.Context, tcp *net.TCPConn) {
	e := &endpoint{tcp: tcp}
	err := during(ctx, tcp, func() (err error) {
		e.request, err = readFrame(tcp, requestKey)
		return err
	})
	if err != nil {
		tcp.Close() // without a Reply (RFC 5044, 7.1.2)
		return
	}
	select {
	case l.ready <- e:
	case <-ctx.Done():
		e.Reject()
	}
}
