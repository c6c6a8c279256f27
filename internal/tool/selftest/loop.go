package selftest

import (
	"net"
	"net/netip"

	"github.com/iserctl/iserctl/verbs"
)

// loop is a provider whose two ends may differ, and which connects only to itself.
type loop struct {
	verbs.Provider // of the connecting end
	accepting      verbs.Provider
}

func (p loop) Listen(addr string) (verbs.Listener, error) {
	l, err := p.accepting.Listen(addr)
	if err != nil {
		return nil, err
	}
	return ownListener{l}, nil
}

// ownListener turns other hosts away, since its port is open to the network for a moment.
type ownListener struct{ verbs.Listener }

func (l ownListener) Accept() (verbs.Endpoint, error) {
	for {
		e, err := l.Listener.Accept()
		if err != nil || host(e.RemoteAddr()) == host(l.Addr()) {
			return e, err
		}
		e.Reject()
	}
}

func host(addr net.Addr) netip.Addr {
	parsed, _ := netip.ParseAddrPort(addr.String()) // a provider's addresses have this form
	return parsed.Addr().Unmap().WithZone("")
}
