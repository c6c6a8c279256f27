//go:build cgo

package rdmacore

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"

	"github.com/iserctl/iserctl/internal/wire/sock"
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
func (p Provider) Serves(ctx context.Context, addr string) bool {
	id := p.bindToward(ctx, addr)
	if id != nil {
		id.Close()
	}
	return id != nil
}

// DeviceFor names the device that Serves finds, such as "mlx5_0". It is empty if there is none.
func (p Provider) DeviceFor(ctx context.Context, addr string) string {
	id := p.bindToward(ctx, addr)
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
func (p Provider) bindToward(ctx context.Context, addr string) *ibv.ID {
	candidates, _ := lookUp(ctx, addr)
	for _, to := range candidates {
		if id := p.bindSource(ctx, to); id != nil {
			return id
		}
	}
	return nil
}

func (p Provider) bindSource(ctx context.Context, to netip.AddrPort) *ibv.ID {
	source, err := sock.Source(ctx, to.Addr(), p.Bind)
	if err != nil || source.IsLoopback() {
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

// Resolve finds the device and the route to addr. It sends no request there. It
// runs the self-tests that the device has yet to take, and always that of PIOffload.
func (p Provider) Resolve(ctx context.Context, addr string) (verbs.Endpoint, error) {
	candidates, err := lookUp(ctx, addr)
	if err != nil {
		return nil, err
	}
	var id *ibv.ID
	for _, to := range candidates {
		earlier := err
		if id, err = p.resolve(ctx, to); err == nil {
			break
		} else if earlier != nil && errors.Is(err, sock.ErrBind) { // an address of the other family says less
			err = earlier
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
	e, err := p.newEndpoint(ctx, id, nil, nil)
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

// resolve returns an ID with a route to the address. The kernel takes the port that has
// the source address, and without a Bind routing picks that.
func (p Provider) resolve(ctx context.Context, to netip.AddrPort) (_ *ibv.ID, err error) {
	var from netip.Addr
	if p.Bind != "" {
		if from, err = sock.Source(ctx, to.Addr(), p.Bind); err != nil {
			return nil, fmt.Errorf("%w: %w", verbs.ErrUnreachable, err)
		}
		if to.Addr().Zone() == "" { // link-local addresses at both ends must name one interface
			to = netip.AddrPortFrom(to.Addr().WithZone(from.Zone()), to.Port())
		}
	}
	id, err := newID()
	if err != nil {
		return nil, err
	}
	if err = id.ResolveAddr(from, to, resolveTimeout); err == nil {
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
