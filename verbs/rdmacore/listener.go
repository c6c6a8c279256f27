//go:build cgo

package rdmacore

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"syscall"
	"time"

	"github.com/iserctl/iserctl/verbs"
	"github.com/iserctl/iserctl/verbs/rdmacore/internal/ibv"
)

const (
	backlog = 128
	// relistenPause is how often a listener looks for a device that it has lost.
	relistenPause = time.Second
)

type listener struct {
	provider Provider
	addr     netip.AddrPort
	keys     *keying         // if it serves a self-test
	ctx      context.Context // ends at Close
	cancel   context.CancelFunc

	mu     sync.Mutex      // held by Accept while it waits
	id     *ibv.ID         // nil while the device is gone
	proven map[string]bool // the devices that have passed their self-test
}

// Listen waits for connections at addr. If its device is removed, Accept reports
// that once, and goes on when the address has a device again.
func (p Provider) Listen(addr string) (verbs.Listener, error) {
	candidates, err := lookUp(context.Background(), addr)
	if err != nil {
		return nil, err
	}
	l := &listener{provider: p, addr: candidates[0], proven: map[string]bool{}}
	if l.id, err = listen(l.addr); err != nil {
		return nil, err
	}
	l.addr = l.id.LocalAddr()
	l.ctx, l.cancel = context.WithCancel(context.Background())
	return l, nil
}

func listen(addr netip.AddrPort) (*ibv.ID, error) {
	id, err := newID()
	if err != nil {
		return nil, err
	}
	if err = id.Bind(addr); err == nil {
		err = id.Listen(backlog)
	}
	if err == nil {
		return id, nil
	}
	id.Close()
	if errors.Is(err, syscall.ENODEV) || errors.Is(err, syscall.EADDRNOTAVAIL) {
		return nil, fmt.Errorf(`%w has the address %v; compare "ip address" with "rdma link"`, verbs.ErrNoDevice, addr.Addr())
	}
	return nil, fmt.Errorf("listen on %v: %w", addr, err)
}

func (l *listener) Addr() net.Addr { return net.TCPAddrFromAddrPort(l.addr) }

func (l *listener) Close() error {
	l.cancel()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.drop()
	return nil
}

func (l *listener) drop() {
	if l.id != nil {
		l.id.Close()
		l.id = nil
	}
}

func (l *listener) Accept() (verbs.Endpoint, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.ctx.Err() == nil {
		if l.id == nil {
			l.relisten()
			continue
		}
		switch e, err := l.id.Next(l.ctx); {
		case err != nil && l.ctx.Err() == nil:
			return nil, err
		case e.Type == ibv.ConnectRequest && err == nil:
			return l.admit(e)
		case e.Type == ibv.DeviceRemoval, e.Type == ibv.AddrChange:
			l.drop()
			return nil, eventError(e)
		}
	}
	return nil, net.ErrClosed
}

func (l *listener) relisten() {
	select {
	case <-l.ctx.Done():
	case <-time.After(relistenPause):
		l.id, _ = listen(l.addr) // the loss has been reported
	}
}

func (l *listener) admit(request ibv.Event) (verbs.Endpoint, error) {
	asked := peerParams(request.Params)
	e, err := l.provider.newEndpoint(l.ctx, request.Request, &asked, l.keys)
	if err != nil {
		return nil, err
	}
	if l.provider.PIOffload && !l.proven[e.device.Name] {
		if err := l.provider.selfTest(l.ctx, e.id); err != nil {
			e.Reject()
			return nil, err
		}
		l.proven[e.device.Name] = true
	}
	return e, nil
}

// peerParams turns around what an event says we should do for the peer.
func peerParams(p ibv.Params) verbs.Params {
	return verbs.Params{IRD: int(p.InitiatorDepth), ORD: int(p.ResponderResources), Private: p.Private}
}
