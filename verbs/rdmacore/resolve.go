//go:build cgo

package rdmacore

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"time"

	"github.com/iserctl/iserctl/verbs"
	"github.com/iserctl/iserctl/verbs/rdmacore/internal/ibv"
)

// BuiltIn reports whether this program has the provider, which needs cgo.
const BuiltIn = true

// resolveTimeout limits each step: finding the address, and finding the route.
const resolveTimeout = 5 * time.Second

// Load loads the libraries, as their first use would, and opens no device.
func Load() error { return ibv.Load() }

// Serves reports whether an RDMA device owns the route to addr, which is
// "host:port". It sends nothing to addr. It is false for loopback, and without
// the libraries.
func Serves(ctx context.Context, addr string) bool {
	id := bindToward(ctx, addr)
	if id != nil {
		id.Close()
	}
	return id != nil
}

// DeviceFor names the device that Serves finds, such as "mlx5_0". It is empty if there is none.
func DeviceFor(ctx context.Context, addr string) string {
	id := bindToward(ctx, addr)
	if id == nil {
		return ""
	}
	defer id.Close()
	device, err := id.Device()
	if err != nil {
		return ""
	}
	return device.Name
}

// bindToward returns an ID on the device that owns the route to addr, or nil.
func bindToward(ctx context.Context, addr string) *ibv.ID {
	candidates, _ := lookUp(ctx, addr)
	for _, to := range candidates {
		if id := bindSource(to); id != nil {
			return id
		}
	}
	return nil
}

func bindSource(to netip.AddrPort) *ibv.ID {
	// Connecting a UDP socket only asks the routing table for a source address.
	udp, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(to))
	if err != nil {
		return nil
	}
	defer udp.Close()
	source := udp.LocalAddr().(*net.UDPAddr).AddrPort().Addr()
	if source.IsLoopback() {
		return nil
	}
	id, err := newID()
	if err != nil {
		return nil
	}
	if id.Bind(netip.AddrPortFrom(source, 0)) != nil || !id.HasDevice() {
		id.Close()
		return nil
	}
	return id
}

// Resolve finds the device and the route to addr. It sends no request. With
// PIOffload, it runs the device's self-test.
func (p Provider) Resolve(ctx context.Context, addr string) (verbs.Endpoint, error) {
	candidates, err := lookUp(ctx, addr)
	if err != nil {
		return nil, err
	}
	var id *ibv.ID
	for _, to := range candidates {
		if id, err = resolve(ctx, to); err == nil {
			break
		}
	}
	if err != nil {
		return nil, err
	}
	if p.PIOffload {
		if err := p.selfTest(ctx, id); err != nil {
			id.Close()
			return nil, err
		}
	}
	e, err := p.newEndpoint(id, nil)
	if err != nil {
		return nil, err
	}
	return e, nil
}

// lookUp returns at least one address for "host:port". An empty host is the wildcard.
func lookUp(ctx context.Context, addr string) ([]netip.AddrPort, error) {
	host, service, err := net.SplitHostPort(addr)
	if err != nil {
		return nil, fmt.Errorf("%w; write it as host:port", err)
	}
	port, err := net.DefaultResolver.LookupPort(ctx, "tcp", service)
	if err != nil {
		return nil, err
	}
	ips := []netip.Addr{netip.IPv4Unspecified()}
	if ip, err := netip.ParseAddr(host); err == nil {
		ips[0] = ip
	} else if host != "" {
		if ips, err = net.DefaultResolver.LookupNetIP(ctx, "ip", host); err != nil {
			return nil, fmt.Errorf("%w: %w", verbs.ErrUnreachable, err)
		}
	}
	var found []netip.AddrPort
	for _, ip := range ips {
		found = append(found, netip.AddrPortFrom(ip.Unmap(), uint16(port)))
	}
	return found, nil
}

func newID() (*ibv.ID, error) {
	if err := ibv.Load(); err != nil {
		return nil, noLibrary(err)
	}
	id, err := ibv.NewID()
	if err != nil {
		return nil, noManager(err)
	}
	return id, nil
}

// resolve returns an ID with a route to the address. Routing picks the source.
func resolve(ctx context.Context, to netip.AddrPort) (*ibv.ID, error) {
	id, err := newID()
	if err != nil {
		return nil, err
	}
	if err = id.ResolveAddr(to, resolveTimeout); err == nil {
		err = awaitStep(ctx, id, ibv.AddrResolved)
	}
	if err == nil {
		if err = id.ResolveRoute(resolveTimeout); err == nil {
			err = awaitStep(ctx, id, ibv.RouteResolved)
		}
	}
	if err != nil {
		id.Close()
		return nil, noRoute(to.Addr(), err)
	}
	return id, nil
}

// awaitStep does not rely on the kernel to keep the timeout that it was given.
func awaitStep(ctx context.Context, id *ibv.ID, want ibv.EventType) error {
	ctx, cancel := context.WithTimeout(ctx, 2*resolveTimeout)
	defer cancel()
	e, err := id.Next(ctx)
	if err == nil && e.Type != want {
		return eventError(e)
	}
	return err
}
