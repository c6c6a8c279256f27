package openiscsi

import (
	"bytes"
	"errors"
	"net"
	"net/netip"

	"github.com/iserctl/iserctl/internal/wire/sock"
)

// interfaces lists those of this host. Tests replace it.
var interfaces = net.Interfaces

// bindOf returns where a connection to the portal is to leave, from the first key that
// can say. Their order is that of open-iscsi's bind_conn_to_iface.
func bindOf(r *record, portal netip.Addr) string {
	for _, key := range []string{keyHardware, keyInterface, keyLocalIP} {
		value := r.text(key)
		if value == "" || value == "default" {
			continue
		}
		var err error
		if key == keyHardware {
			value, err = interfaceWith(value)
		}
		if err == nil {
			value, err = sock.ParseBind(value)
		}
		if err == nil && portal.IsValid() {
			err = sock.CheckFamily(value, portal)
		}
		if err == nil {
			return value
		}
		r.remarkOn(key, "= %.80s does not carry over: %v", r.text(key), err)
	}
	return ""
}

// interfaceWith returns the first interface with a hardware address. Its VLANs have that too, and come later.
func interfaceWith(text string) (string, error) {
	address, err := net.ParseMAC(text)
	if err != nil {
		return "", errors.New("it is no hardware address")
	}
	links, err := interfaces()
	if err != nil {
		return "", err
	}
	for _, link := range links {
		if bytes.Equal(link.HardwareAddr, address) {
			return link.Name, nil
		}
	}
	return "", errors.New("no interface has that address")
}
