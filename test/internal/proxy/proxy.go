// Package proxy stands between an initiator and a target on loopback and
// tampers with their iWARP stream. It shares no code with the product, so it
// also checks that the stream is laid out as the RFCs say.
package proxy

import (
	"bufio"
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"testing"
)

// A Hook sees each frame before it is passed on. It may change the frame's bytes, and the proxy
// mends the CRC, as a faulty adapter would. While it blocks, that direction of the connection
// stalls. Hooks are called from one goroutine for each direction of each connection.
type Hook func(*Frame)

// A Proxy forwards every connection that it accepts to one target.
type Proxy struct {
	t        testing.TB
	listener net.Listener
	target   string
	hook     atomic.Pointer[Hook]
	running  sync.WaitGroup
}

// Start listens on a free loopback port until the test ends.
func Start(t testing.TB, target string) *Proxy {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	p := &Proxy{t: t, listener: listener, target: target}
	p.SetHook(nil)
	// The test's own context ends before its clean-ups, which still log out through the proxy.
	ctx, cancel := context.WithCancel(context.Background())
	p.running.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			p.running.Go(func() { p.serve(ctx, conn) })
		}
	})
	t.Cleanup(func() {
		cancel()
		listener.Close()
		p.running.Wait()
	})
	return p
}

// Addr is the portal to give the initiator.
func (p *Proxy) Addr() string { return p.listener.Addr().String() }

// SetHook replaces the hook. With nil, frames pass unchanged.
func (p *Proxy) SetHook(h Hook) { p.hook.Store(&h) }

func (p *Proxy) serve(ctx context.Context, initiator net.Conn) {
	defer initiator.Close()
	target, err := new(net.Dialer).DialContext(ctx, "tcp", p.target)
	if err != nil {
		return
	}
	defer target.Close()

	ctx, cut := context.WithCancel(ctx)
	defer cut()
	commands := newTracker()
	relay := func(dir Direction, from, to net.Conn) {
		defer cut()
		if err := p.relay(dir, bufio.NewReader(from), to, commands); errors.Is(err, errMalformed) {
			p.t.Errorf("proxy: %v: %v", dir, err)
		}
	}
	p.running.Go(func() { relay(ToTarget, initiator, target) })
	p.running.Go(func() { relay(ToInitiator, target, initiator) })
	<-ctx.Done()
}

// relay passes on one direction of a connection until it fails.
func (p *Proxy) relay(dir Direction, from *bufio.Reader, to net.Conn, commands *tracker) error {
	buf := make([]byte, maxFPDU)
	out, err := readStartup(from, buf)
	for err == nil {
		if _, err = to.Write(out); err != nil {
			break
		}
		if out, err = readFPDU(from, buf); err != nil {
			break
		}
		frame := Frame{Dir: dir, ULPDU: ulpduOf(out)}
		commands.annotate(&frame)
		if hook := *p.hook.Load(); hook != nil {
			hook(&frame)
			mendCRC(out)
		}
	}
	return err
}
