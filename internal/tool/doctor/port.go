package doctor

import (
	"path"
	"slices"
	"strconv"
	"strings"
)

const deviceFolder = "/sys/class/infiniband"

// port is one port of an RDMA device, as sysfs describes it.
type port struct {
	name     string // device/number, as "rdma link" has it
	state    string // ACTIVE, INIT, DOWN and so on
	physical string // LinkUp, Polling, Disabled and so on
	layer    string // InfiniBand or Ethernet
	links    []string
}

func (p port) active() bool { return strings.HasPrefix(p.state, "ACTIVE") }

func (p port) String() string {
	if len(p.links) == 0 {
		return p.name
	}
	return p.name + " (" + strings.Join(p.links, ", ") + ")"
}

func (m *machine) readPorts(device string) (ports []port) {
	// These files read like "4: ACTIVE".
	word := func(file string) string {
		_, name, _ := strings.Cut(m.text(file), ": ")
		return name
	}
	for _, number := range m.list(path.Join(deviceFolder, device, "ports")) {
		dir := path.Join(deviceFolder, device, "ports", number)
		ports = append(ports, port{
			name: device + "/" + number, state: word(dir + "/state"), physical: word(dir + "/phys_state"),
			layer: m.text(dir + "/link_layer"), links: m.readLinks(device, number),
		})
	}
	return ports
}

// readLinks returns a port's network interfaces. No one file has them for every driver and state.
func (m *machine) readLinks(device, number string) []string {
	dir := path.Join(deviceFolder, device)
	links := []string{m.text(dir + "/parent")} // rxe
	// RoCE and iWARP, with their VLANs and bonds.
	addresses := path.Join(dir, "ports", number, "gid_attrs/ndevs")
	for _, index := range m.list(addresses) {
		links = append(links, m.text(path.Join(addresses, index)))
	}
	// An adapter's own, and IP over InfiniBand. These count their ports from 0.
	for _, link := range m.list(dir + "/device/net") {
		if n, err := strconv.Atoi(m.text(path.Join(dir, "device/net", link, "dev_port"))); err == nil && strconv.Itoa(n+1) == number {
			links = append(links, link)
		}
	}
	slices.Sort(links)
	return slices.DeleteFunc(slices.Compact(links), func(link string) bool { return link == "" })
}
