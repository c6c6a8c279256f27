package record

import (
	"strings"
	"testing"

	"github.com/iserctl/iserctl/internal/connect/option"
)

func TestPinGuestWarnsWhereItPinsNothing(t *testing.T) {
	for want, s := range map[string]Status{
		"":                 {Provider: "rdma-core", Registration: "window"},
		"uses tcp":         {Provider: "tcp"},
		"with PI":          {Provider: "rdma-core", Registration: "window", PIType: 1},
		"needs no pinning": {Provider: "rdma-core", Registration: "per-io"},
		"would reach":      {Provider: "rdma-core", Registration: "standing", KeyWarning: "wide"},
	} {
		got, unasked := s.PinGuestWarning(&option.Login{PinGuest: true}), s.PinGuestWarning(&option.Login{})
		if !strings.Contains(got, want) || (got == "") != (want == "") || unasked != "" {
			t.Errorf("got %q, want %q in it; without the flag, %q", got, want, unasked)
		}
	}
}
