package doctor

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/base/shell"
	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/wire/sock"
)

func (e *exam) address(ctx context.Context) []Finding {
	host, _, _ := net.SplitHostPort(e.URL.Portal)
	if addr, err := netip.ParseAddr(host); err == nil {
		e.addrs = []netip.Addr{addr}
		return ok("%v", addr).only()
	}
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	found, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	if err != nil {
		return failed(exit.Transport, "%v", err).
			fix("Mend the name, or put it into DNS or /etc/hosts, until this finds it", shell.Command("getent", "ahosts", host)).only()
	}
	var texts []string
	for _, addr := range found {
		e.addrs, texts = append(e.addrs, addr.Unmap()), append(texts, addr.Unmap().String())
	}
	return ok("%s is %s", host, strings.Join(texts, ", ")).only()
}

// route is the way to one address of the portal.
type route struct {
	to, from netip.Addr
	link     net.Interface // the one that has the source address, which is what RDMA goes by
}

func (r route) String() string { return fmt.Sprintf("to %v from %v on %s", r.to, r.from, r.link.Name) }

// findRoute sends nothing.
func findRoute(ctx context.Context, to netip.Addr, bind string) (route, error) {
	from, err := sock.Source(ctx, to, bind)
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return route{}, op.Err
	} else if err != nil {
		return route{}, err
	}
	r := route{to: to, from: from}
	links, err := net.Interfaces()
	for _, link := range links {
		if zone := r.from.Zone(); (zone == "" || zone == link.Name) && slices.Contains(sock.AddressesOf(link), r.from.WithZone("")) {
			r.link = link
		}
	}
	return r, err
}

func (e *exam) route(ctx context.Context) []Finding {
	var err error
	for _, to := range e.addrs {
		if e.way, err = findRoute(ctx, to, e.URL.Bind); err == nil {
			e.wayFinding = e.judgeRoute()
			return e.wayFinding.only()
		}
	}
	if errors.Is(err, sock.ErrBind) {
		return failed(exit.Transport, "%v", err).fix("Give bind an interface that is up, or one of its addresses", "ip -brief address").only()
	}
	to := e.addrs[len(e.addrs)-1]
	if to.IsLinkLocalUnicast() && to.Is6() && to.Zone() == "" {
		return failed(exit.BadArgument, "%v is link-local, so it needs an interface, as in [%[1]v%%eth0]", to).
			fix("List the interfaces", "ip -6 -brief address").only()
	}
	return failed(exit.Transport, "no route to %v: %v", to, err).
		fix("Bring up an interface on its network, or add a route", e.sudo("ip", "route", "add", to.WithZone("").String(), "via", "GATEWAY")).only()
}

// judgeRoute says which provider takes the route, and why. Whether that works is for the connection to show.
func (e *exam) judgeRoute() Finding {
	r := e.way
	i := slices.IndexFunc(e.ports, func(p port) bool { return slices.Contains(p.links, r.link.Name) })
	chosen := e.provider == connect.ProviderIWARP && !slices.Contains(e.Flags, "--provider="+connect.ProviderIWARP)
	switch {
	case r.link.Name != "" && r.link.Flags&net.FlagRunning == 0:
		return warning("%v, which has no link", r).fix(e.bringUp(r.link.Name))
	case e.provider == connect.ProviderTCP:
		return ok("%v, over TCP", r)
	case e.provider == connect.ProviderIWARP && (!chosen || r.to.IsLoopback()):
		return ok("%v, with the iwarp provider", r)
	case i < 0 && chosen:
		return ok("%v, which has no RDMA device, so the iwarp provider is used; it reaches no InfiniBand or RoCE portal", r)
	case i < 0:
		return warning("%v, where rdma-core has no device to be seen", r).fix(e.deviceFor(r))
	case !e.ports[i].active():
		down := e.portDown(e.ports[i])
		return warning("%v, but %s", r, down.Detail).fix(down.Advice, down.Fix)
	case chosen:
		return warning("%v, but %s cannot be opened, so the iwarp provider is used; it reaches no InfiniBand or RoCE portal", r, e.ports[i].name).
			fix(e.mendRDMA())
	}
	return ok("%v, with the rdma-core provider on %s", r, e.ports[i].name)
}

// deviceFor returns the fix for rdma-core on a route without a device.
func (e *exam) deviceFor(r route) (advice, command string) {
	if r.to.IsLoopback() || r.link.Name == "" {
		return "Use the provider that needs no device", e.again("doctor", e.URL, "--provider=iwarp", "--registration=", "--pi-offload=")
	}
	return e.addDevice(r.link.Name)
}

// mendRDMA returns the fix for a device that cannot be opened. If the machine
// showed no fault, what is left is the library of the device's own kind.
func (e *exam) mendRDMA() (advice, command string) {
	if f := e.rdmaFault; f.Fix != "" {
		return f.Advice, f.Fix
	}
	return e.installLibraries()
}
