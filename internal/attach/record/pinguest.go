package record

import (
	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/connect/option"
	"github.com/iserctl/iserctl/pi"
)

// PinGuestWarning says why the --pin-guest of opts pins nothing on this disk. It is empty if there is no such reason.
func (s *Status) PinGuestWarning(opts *option.Login) string {
	var why string
	switch {
	case !opts.PinGuest:
		return ""
	case s.Provider != connect.ProviderRDMACore:
		why = "it is for the provider rdma-core, and this disk uses " + s.Provider
	case s.PIType != pi.None:
		why = "with PI, every read is copied"
	case s.Registration == "per-io":
		why = "per-io needs no pinning to read into the guest's memory"
	case s.KeyWarning != "":
		why = "a key would reach all of the guest's memory"
	default:
		return ""
	}
	return "--pin-guest has no effect: " + why
}
