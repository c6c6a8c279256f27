package doctor

import (
	"cmp"
	"context"
	"net"
	"net/netip"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/base/printable"
	"github.com/iserctl/iserctl/internal/tool/selftest"
	"github.com/iserctl/iserctl/internal/wire/sock"
)

// anyPort completes an address to which nothing is sent.
const anyPort = 9

// Adapter is what sysfs says of the kind of a device. It has nothing that tells one of that kind from another.
type Adapter struct {
	Port      string `json:"port"`
	Driver    string `json:"driver"`
	PCIID     string `json:"pci_id,omitzero"`
	Board     string `json:"board,omitzero"`
	Firmware  string `json:"firmware,omitzero"`
	Transport string `json:"transport"`
	Rate      string `json:"rate,omitzero"`
}

// candidate is a port on which the self-test could run.
type candidate struct {
	port
	addr netip.Addr
}

func (p port) device() string { return path.Dir(p.name) }

func (m *machine) isHardware(p port) bool {
	return m.has(path.Join(deviceFolder, p.device(), "device/driver"))
}

// linkAddrs returns the addresses of a network interface, or none if it has gone.
func linkAddrs(name string) []netip.Addr {
	link, err := net.InterfaceByName(name)
	if err != nil {
		return nil
	}
	return sock.AddressesOf(*link)
}

// addrsOf returns a port's addresses, from the likeliest to work: IPv4, IPv6, link-local.
func (m *machine) addrsOf(p port) (addrs []netip.Addr) {
	for _, link := range p.links {
		for _, addr := range m.linkAddrs(link) {
			if addr.Is6() && addr.IsLinkLocalUnicast() {
				addr = addr.WithZone(link)
			}
			if !addr.IsLoopback() {
				addrs = append(addrs, addr)
			}
		}
	}
	slices.SortStableFunc(addrs, func(a, b netip.Addr) int {
		return cmp.Or(cmp.Compare(len(a.Zone()), len(b.Zone())), cmp.Compare(a.BitLen(), b.BitLen()))
	})
	return addrs
}

// named returns the ports and addresses that a user's word stands for. Adapters come before soft devices.
func (e *exam) named(word string) (ports []port, found []candidate) {
	wanted, _ := netip.ParseAddr(word) // it may be a name
	for _, p := range e.ports {
		addrs := e.addrsOf(p)
		if word != "" && word != p.name && word != p.device() {
			if slices.Contains(p.links, word) {
				addrs = e.addrsOf(port{links: []string{word}})
			} else if addrs = slices.DeleteFunc(addrs, func(a netip.Addr) bool { return a != wanted && a.WithZone("") != wanted }); len(addrs) == 0 {
				continue
			}
		}
		if ports = append(ports, p); p.active() {
			for _, addr := range addrs {
				found = append(found, candidate{p, addr})
			}
		}
	}
	soft := slices.DeleteFunc(slices.Clone(found), func(c candidate) bool { return e.isHardware(c.port) })
	return ports, append(slices.DeleteFunc(found, func(c candidate) bool { return !e.isHardware(c.port) }), soft...)
}

// pickAdapter chooses the port and the address of the self-test.
func (e *exam) pickAdapter(ctx context.Context) []Finding {
	ports, found := e.named(e.Device)
	var names []string
	for _, p := range e.ports {
		names = append(names, p.name)
	}
	other := ""
	for _, c := range found {
		// The connection manager picks the device by the address, and an interface can have two.
		owner := e.deviceAt(ctx, netip.AddrPortFrom(c.addr, anyPort).String())
		if owner != c.device() {
			other = cmp.Or(other, owner)
			continue
		}
		if e.adapter = c; e.Device != "" || len(names) == 1 {
			return ok("%s", c.name).only()
		}
		return ok("%s; --device picks another of %s", c.name, strings.Join(names, ", ")).only()
	}
	switch active := slices.IndexFunc(ports, port.active); {
	case ports == nil:
		return failed(exit.BadArgument, "%q is no RDMA device, nor a port, interface or address of one; there are %s", e.Device, strings.Join(names, ", ")).
			fix("List the ports with their interfaces", "rdma link").only()
	case other != "":
		return failed(exit.Transport, "connections from the addresses of %s use %s", found[0].name, other).
			fix("Test that device instead", e.iserctl("doctor", "--selftest", "--device="+other)).only()
	case found != nil:
		return failed(exit.Transport, "%s cannot be opened", found[0].name).fix(e.mendRDMA()).only()
	case active < 0:
		return e.portDown(ports[0]).failIf(true, exit.Transport).only()
	case len(ports[active].links) == 0:
		return failed(exit.Transport, "%s has no network interface, and connections need an IP address", ports[active].name).
			fix("Load IP over InfiniBand, and give its interface an address", e.sudo("modprobe", "ib_ipoib")).only()
	default:
		return failed(exit.Transport, "%v has no IP address, and connections need one", ports[active]).
			fix("Give it any, since the test talks to no other host", e.sudo("ip", "address", "add", "ADDRESS/PREFIX", "dev", ports[active].links[0])).only()
	}
}

func (m *machine) describe(p port) *Adapter {
	dir := path.Join(deviceFolder, p.device())
	// Not Anonymous: a version can look like an address.
	fact := func(file string) string { return printable.Line(m.text(path.Join(dir, file))) }
	a := &Adapter{
		Port: selftest.Anonymous(p.name), Driver: "software", Firmware: fact("fw_ver"), Board: fact("board_id"),
		Transport: "RoCE", Rate: fact(path.Join("ports", path.Base(p.name), "rate")),
	}
	if driver, err := os.Readlink(m.path(dir + "/device/driver")); err == nil {
		a.Driver = strings.TrimSpace(path.Base(driver) + " " + fact("device/driver/module/version"))
	} else if kind := fact("node_desc"); kind == "rxe" { // any other may have the host's name
		a.Driver = kind
	} else if strings.HasPrefix(kind, "Software iWARP") {
		a.Driver = "siw"
	}
	if vendor := fact("device/vendor"); vendor != "" {
		a.PCIID = strings.ReplaceAll(vendor+":"+fact("device/device"), "0x", "")
	}
	if strings.HasSuffix(fact("node_type"), "RNIC") {
		a.Transport = "iWARP"
	} else if p.layer == "InfiniBand" {
		a.Transport = p.layer
	}
	return a
}
