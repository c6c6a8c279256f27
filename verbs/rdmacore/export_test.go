//go:build cgo

package rdmacore

import (
	"net/netip"
	"testing"
)

// UseProfile is useStandIn for the tests of packages that import this one. It
// returns the address of that device, which has the fault unless that is empty.
func UseProfile(t *testing.T, profile, fault string) netip.Addr {
	useStandIn(t).inject(fault)
	return netip.MustParseAddrPort(on(profile)).Addr()
}

// EachVendor calls f with each profile, the mode that auto picks there, and all that it has.
func EachVendor(f func(profile, auto string, modes map[string]Provider)) {
	for _, v := range vendors {
		f(v.profile, v.auto, v.modes())
	}
}
