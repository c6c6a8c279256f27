package sock

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// A bind says where a connection leaves this machine: it is one of its addresses, or the
// name of an interface. The empty one leaves that to the routing table.

// ErrBind means that a bind cannot be used as the machine is now.
var ErrBind = errors.New("cannot bind")

var interfaceName = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.+-]{0,14}$`)

// ParseBind returns a bind in one spelling. It does not look at the machine, and its errors quote nothing.
func ParseBind(text string) (string, error) {
	bare := text
	if strings.HasPrefix(text, "[") && strings.HasSuffix(text, "]") {
		bare = text[1 : len(text)-1]
	}
	switch addr, err := netip.ParseAddr(bare); {
	case err != nil && interfaceName.MatchString(text) && strings.Trim(text, "0123456789.") != "":
		return text, nil
	case err != nil || addr.Zone() != "" && !interfaceName.MatchString(addr.Zone()):
		return "", errors.New("bind must be an IP address without a port, or the name of an interface")
	case addr.Unmap().WithZone("").IsUnspecified() || addr.IsMulticast():
		return "", errors.New("bind must be the address of one interface, and no wildcard or group")
	default:
		return addr.Unmap().String(), nil
	}
}

// CheckFamily refuses a bind that is an address of another family than to.
func CheckFamily(bind string, to netip.Addr) error {
	if from, err := netip.ParseAddr(bind); err == nil && family(from) != family(to) {
		return fmt.Errorf("bind is an IPv%s address, but the portal's is IPv%s", family(from), family(to))
	}
	return nil
}

func family(a netip.Addr) string {
	if a.Unmap().Is4() {
		return "4"
	}
	return "6"
}

// Dial is d.DialContext from bind. It looks bind up anew, since addresses and interfaces come and go.
func Dial(ctx context.Context, d net.Dialer, network, addr, bind string) (net.Conn, error) {
	if bind == "" {
		return d.DialContext(ctx, network, addr)
	}
	from, err := findOrigin(bind)
	if err != nil {
		return nil, bindError(bind, err)
	}
	// Of a name's addresses, those that bind cannot reach would hide the error of the others.
	if _, err := netip.ParseAddrPort(addr); err != nil && from.has("4") != from.has("6") {
		network += family(from.addrs[0])
	}
	d.Control = func(_, address string, raw syscall.RawConn) (err error) {
		to, _ := netip.ParseAddrPort(address) // package net has written it
		if closed := raw.Control(func(fd uintptr) { err = from.apply(int(fd), to.Addr()) }); closed != nil {
			return closed
		}
		return bindError(bind, err)
	}
	conn, err := d.DialContext(ctx, network, addr)
	switch op, _ := errors.AsType[*net.OpError](err); {
	case err == nil:
		return conn, nil
	case errors.Is(err, ErrBind):
		return nil, op.Err
	case errors.As(err, new(*net.AddrError)):
		return nil, bindError(bind, fmt.Errorf("the portal's name has no address of its family (%w)", op.Err))
	}
	return nil, fmt.Errorf("from %s: %w", bind, err)
}

// Source returns the address that a connection from bind to another would have. It sends
// nothing: to connect a UDP socket only asks the routing table.
func Source(ctx context.Context, to netip.Addr, bind string) (netip.Addr, error) {
	const anyPort = 9
	udp, err := Dial(ctx, net.Dialer{}, "udp", netip.AddrPortFrom(to, anyPort).String(), bind)
	if err != nil {
		return netip.Addr{}, err
	}
	defer udp.Close()
	return udp.LocalAddr().(*net.UDPAddr).AddrPort().Addr().Unmap(), nil
}

func bindError(bind string, reason error) error {
	if reason == nil {
		return nil
	}
	return fmt.Errorf("%w to %s: %w", ErrBind, bind, reason)
}

// origin is what a bind stands for now.
type origin struct {
	link      net.Interface
	addrs     []netip.Addr // the bind itself, or else all those of link
	isAddress bool
	machine   []netip.Addr // those of all interfaces, if isAddress
}

func findOrigin(bind string) (o origin, err error) {
	links, err := net.Interfaces()
	if err != nil {
		return o, err
	}
	addr, notAddress := netip.ParseAddr(bind)
	zone := addr.Zone()
	addr, o.isAddress = addr.Unmap().WithZone(""), notAddress == nil
	for _, link := range links {
		if !o.isAddress && link.Name == bind {
			o.link, o.addrs = link, AddressesOf(link)
		} else if o.isAddress {
			addrs := AddressesOf(link)
			o.machine = append(o.machine, addrs...)
			owns := slices.Contains(addrs, addr) || addr.Is4() && addr.IsLoopback() && link.Flags&net.FlagLoopback != 0
			if owns && (zone == "" || zone == link.Name) && o.link.Flags&net.FlagUp == 0 {
				o.link, o.addrs = link, []netip.Addr{addr}
			}
		}
	}
	switch {
	case o.link.Name == "" && o.isAddress:
		return o, errors.New("no interface has that address")
	case o.link.Name == "":
		return o, errors.New("there is no such interface")
	case o.link.Flags&net.FlagUp == 0:
		return o, fmt.Errorf("the interface %s is down", o.link.Name)
	}
	return o, nil
}

// AddressesOf returns those of an interface, without zones, or none if it has gone.
func AddressesOf(link net.Interface) (found []netip.Addr) {
	addrs, _ := link.Addrs()
	for _, a := range addrs {
		if prefix, ok := a.(*net.IPNet); ok {
			addr, _ := netip.AddrFromSlice(prefix.IP)
			found = append(found, addr.Unmap())
		}
	}
	return found
}

func (o *origin) has(version string) bool {
	return slices.ContainsFunc(o.addrs, func(a netip.Addr) bool { return family(a) == version })
}

// apply binds a socket that is about to connect. A source address alone picks no port:
// Linux sends by the first route to the subnet, whichever interface has the address.
func (o *origin) apply(fd int, to netip.Addr) error {
	if !o.has(family(to)) { // the kernel would borrow the address of another interface
		if o.isAddress {
			return CheckFamily(o.addrs[0].String(), to)
		}
		return fmt.Errorf("the interface has no IPv%s address", family(to))
	}
	if !o.isAddress || o.isPort(fd) && !to.IsLoopback() && !slices.Contains(o.machine, to) {
		if err := unix.BindToDevice(fd, o.link.Name); errors.Is(err, unix.EPERM) {
			return fmt.Errorf("%w; before Linux 5.7 that needs root", err)
		} else if err != nil {
			return err
		}
	}
	switch from := o.addrs[0]; {
	case !o.isAddress:
		return nil
	case from.Is4():
		return unix.Bind(fd, &unix.SockaddrInet4{Addr: from.As4()})
	default:
		return unix.Bind(fd, &unix.SockaddrInet6{Addr: from.As16(), ZoneId: uint32(o.link.Index)})
	}
}

// isPort is false for loopback and dummy interfaces. A routed host keeps its address on
// one of those, and sends by others.
func (o *origin) isPort(fd int) bool {
	request, err := unix.NewIfreq(o.link.Name)
	if err != nil || unix.IoctlIfreq(fd, unix.SIOCGIFFLAGS, request) != nil {
		return true // so that binding to it reports the cause
	}
	flags := request.Uint16()
	return flags&unix.IFF_LOOPBACK == 0 && flags&(unix.IFF_NOARP|unix.IFF_POINTOPOINT) != unix.IFF_NOARP
}
