//go:build guest && cgo

package rdmacore_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/iserctl/iserctl/internal/tool/selftest"
)

// The conformance cases meet real drivers as they do on a user's machine.
func TestGuestConformance(t *testing.T) {
	for _, tc := range []struct {
		device, addr, driver, transport string
		// What is not just "ok". Doctor excuses more on iWARP, which siw does not need.
		remarks []string
	}{
		{"rxe0", os.Getenv("LAB_RXE"), "rxe", "RoCE", []string{"window auto", "window BoundsAreEnforced limit", "signature-key absent"}},
		{os.Getenv("LAB_SIW"), os.Getenv("LAB_SIW"), "siw", "iWARP", []string{"window absent", "per-io auto", "signature-key absent"}},
	} {
		t.Run(tc.driver, func(t *testing.T) {
			t.Parallel()
			out, err := exec.Command(os.Getenv("ISERCTL_TEST_BINARY"), "doctor", "--selftest", "--json", "--device", tc.device).Output()
			var report struct {
				Library string `json:"rdma_core"`
				Device  struct{ Driver, Transport string }
				Modes   selftest.Result
			}
			if err != nil || json.Unmarshal(out, &report) != nil {
				t.Fatalf("%v: %s", err, out)
			}
			var remarks []string
			for _, m := range report.Modes {
				if m.Auto {
					remarks = append(remarks, m.Name+" auto")
				}
				if m.Status != selftest.OK || len(m.Cases) < 25 {
					remarks = append(remarks, m.Name+" "+string(m.Status))
				}
				for _, c := range m.Cases {
					if (c.Status == selftest.OK) == (c.Name == "SecondInvalidationEndsTheLink") {
						remarks = append(remarks, m.Name+" "+c.Name+" "+string(c.Status))
					}
				}
			}
			if !slices.Equal(remarks, tc.remarks) || report.Device.Driver != tc.driver || report.Device.Transport != tc.transport ||
				report.Library == "" || strings.Contains(string(out), tc.addr) {
				t.Errorf("got %q, want %q, in %s", remarks, tc.remarks, out)
			}
		})
	}
}
