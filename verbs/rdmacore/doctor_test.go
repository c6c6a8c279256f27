//go:build cgo

package rdmacore_test

import (
	"context"
	"encoding/json"
	"errors"
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/tool/selftest"
	"github.com/iserctl/iserctl/verbs/rdmacore"
)

// The self-test of "iserctl doctor" is tested here, where the stand-in is.

func runSelfTest(t *testing.T, addr netip.Addr) selftest.Result {
	t.Helper()
	result, err := selftest.Run(t.Context(), addr)
	if err != nil {
		t.Fatal(err)
	}
	if text, _ := json.Marshal(result); strings.Contains(string(text), addr.String()) {
		t.Errorf("the report has the device's address: %s", text)
	}
	return result
}

func wantLines(t *testing.T, result selftest.Result, code exit.Code, patterns ...string) {
	t.Helper()
	text := result.String()
	for _, pattern := range patterns {
		if !regexp.MustCompile("(?m)^" + pattern).MatchString(text) {
			t.Errorf("no line has %q in\n%s", pattern, text)
		}
	}
	if got := exit.CodeOf(result.Err()); got != code {
		t.Errorf("the exit code is %d, want %d:\n%s", got, code, text)
	}
}

func TestSelfTestPassesOnADeviceWithKnownLimits(t *testing.T) { passOnSoundDevices(t, true) }
func TestHeavySelfTestPassesOnEveryOtherDevice(t *testing.T)  { passOnSoundDevices(t, false) }

func passOnSoundDevices(t *testing.T, limited bool) {
	rdmacore.EachVendor(func(profile, auto string, modes map[string]rdmacore.Provider) {
		if limited != (profile == "rxe" || profile == "erdma-44") {
			return
		}
		t.Run(profile, func(t *testing.T) {
			result := runSelfTest(t, rdmacore.UseProfile(t, profile, ""))
			wantLines(t, result, exit.OK, auto+" +ok +picked by auto", "ReadFillsTheRegion( +ok)+$", "skipped: .*would crash a kernel")
			for _, m := range result {
				if _, has := modes[m.Name]; has != (m.Status == selftest.OK) {
					t.Errorf("%s is %s: %s", m.Name, m.Status, m.Detail)
				}
			}
			switch {
			case profile == "rxe":
				wantLines(t, result, exit.OK, "BoundsAreEnforced +limit +ok +-$", "limit: BoundsAreEnforced: .*the access was allowed")
			case strings.Contains(result.String(), "limit: Bounds"):
				t.Errorf("only rxe has that limit:\n%v", result)
			case profile == "erdma-44":
				wantLines(t, result, exit.OK, "HandshakeCarriesReadLimits +limit +limit$")
			}
		})
	})
}

func TestSelfTestFindsAPlantedFault(t *testing.T)          { findPlantedFaults(t, true) }
func TestHeavySelfTestFindsMorePlantedFaults(t *testing.T) { findPlantedFaults(t, false) }

func findPlantedFaults(t *testing.T, light bool) {
	for _, tc := range []struct {
		profile, fault string
		lines          []string
		light          bool
	}{
		{"qedr", "flips a bit", []string{"per-io +failed", "failed: WriteFillsTheWindow with per-io: .*differs at byte 4097", "ReadFillsTheRegion( +ok)+$"}, true},
		{"mlx5", "serves dead keys", []string{"window +failed", "failed: DeadKeyIsRefused with window: .*the access was allowed", "per-io +ok"}, false},
		{"mlx5", "ibv_alloc_mw", []string{"window +failed .*ibv_alloc_mw", "per-io +ok +picked by auto"}, false},
		{"mlx5", "blind", []string{"signature-key +failed .*missed a wrong guard", "window +ok"}, false},
		{"mlx5", "ibv_create_qp", []string{"signature-key +failed .*ibv_create_qp", "window +failed"}, true},
	} {
		if tc.light == light {
			t.Run(tc.fault, func(t *testing.T) {
				wantLines(t, runSelfTest(t, rdmacore.UseProfile(t, tc.profile, tc.fault)), exit.Failure, tc.lines...)
			})
		}
	}
}

func TestSelfTestReportsADeviceThatCannotConnect(t *testing.T) {
	result := runSelfTest(t, rdmacore.UseProfile(t, "qedr", "rdma_connect"))
	wantLines(t, result, exit.Failure, "window +absent", "per-io +failed", "signature-key +absent",
		"failed: ConnectionCarriesASend with per-io: .*rdma_connect", "ReadFillsTheRegion +skipped +skipped$", "skipped: the device cannot connect to itself")
}

func TestSelfTestNamesALimitOf256Reads(t *testing.T) {
	wantLines(t, runSelfTest(t, rdmacore.UseProfile(t, "reads-256", "")), exit.Failure, "per-io +failed", ".*256 .*Reads")
}

func TestSelfTestStopsAtASignal(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	result, err := selftest.Run(ctx, rdmacore.UseProfile(t, "mlx5", ""))
	if !errors.Is(err, context.Canceled) || len(result) != 1 || result[0].Status != selftest.Skipped ||
		slices.ContainsFunc(result[0].Cases, func(c selftest.Case) bool { return c.Status != selftest.Skipped }) {
		t.Errorf("got %v and\n%v", err, result)
	}
}
