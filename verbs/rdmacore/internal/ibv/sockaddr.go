package ibv

// #include "shim.h"
import "C"

import (
	"encoding/binary"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"unsafe"

	"golang.org/x/sys/unix"
)

// networkOrder converts a port to or from the order in which a sockaddr holds it.
func networkOrder(port uint16) uint16 {
	return binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, port))
}

func sockaddr(addr netip.AddrPort) (*C.struct_sockaddr, error) {
	storage := unsafe.Pointer(new(C.struct_sockaddr_storage))
	ip, port := addr.Addr().Unmap(), networkOrder(addr.Port())
	if ip.Is4() {
		*(*unix.RawSockaddrInet4)(storage) = unix.RawSockaddrInet4{Family: unix.AF_INET, Port: port, Addr: ip.As4()}
		return (*C.struct_sockaddr)(storage), nil
	}
	scope, err := zoneIndex(ip.Zone())
	*(*unix.RawSockaddrInet6)(storage) = unix.RawSockaddrInet6{Family: unix.AF_INET6, Port: port, Addr: ip.As16(), Scope_id: scope}
	return (*C.struct_sockaddr)(storage), err
}

func zoneIndex(zone string) (uint32, error) {
	if index, err := strconv.ParseUint(zone, 10, 32); err == nil || zone == "" {
		return uint32(index), nil
	}
	link, err := net.InterfaceByName(zone)
	if err != nil {
		return 0, fmt.Errorf("the zone %q: %w", zone, err)
	}
	return uint32(link.Index), nil
}

func addrPort(storage *C.struct_sockaddr_storage) netip.AddrPort {
	if v4 := (*unix.RawSockaddrInet4)(unsafe.Pointer(storage)); v4.Family == unix.AF_INET {
		return netip.AddrPortFrom(netip.AddrFrom4(v4.Addr), networkOrder(v4.Port))
	}
	v6 := (*unix.RawSockaddrInet6)(unsafe.Pointer(storage))
	ip := netip.AddrFrom16(v6.Addr)
	if ip.IsLinkLocalUnicast() {
		if link, err := net.InterfaceByIndex(int(v6.Scope_id)); err == nil {
			ip = ip.WithZone(link.Name)
		}
	}
	return netip.AddrPortFrom(ip, networkOrder(v6.Port))
}
