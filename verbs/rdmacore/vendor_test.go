//go:build cgo

package rdmacore

import (
	"bytes"
	"context"
	"slices"
	"strings"
	"testing"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/internal/target"
	"github.com/iserctl/iserctl/internal/testkit/verbstest"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/lun"
	"github.com/iserctl/iserctl/iser"
)

// vendor is what the manual's table of adapters says of a profile of the stand-in.
type vendor struct {
	profile string
	iwarp   bool
	auto    string // the mode that it picks for the initiator
	offload bool
}

var vendors = []vendor{
	{profile: "mlx5", auto: "window", offload: true},
	{profile: "mlx4", auto: "window"},
	{profile: "bnxt_re-44", auto: "per-io"},
	{profile: "bnxt_re-47", auto: "per-io"},
	{profile: "e810-roce-44", auto: "per-io"},
	{profile: "e810-roce-64", auto: "window"},
	{profile: "qedr", auto: "per-io"},
	{profile: "hns-44", auto: "per-io"},
	{profile: "hns-46", auto: "per-io"},
	{profile: "hns-59", auto: "per-io"},
	{profile: "rxe", auto: "window"},
	{profile: "e810-iwarp-44", iwarp: true, auto: "per-io"},
	{profile: "e810-iwarp-64", iwarp: true, auto: "window"},
	{profile: "x722-44", iwarp: true, auto: "per-io"},
	{profile: "cxgb4", iwarp: true, auto: "per-io"},
	{profile: "erdma-44", iwarp: true, auto: "per-io"},
	{profile: "erdma-60", iwarp: true, auto: "per-io"},
	{profile: "siw", iwarp: true, auto: "per-io"},
}

// modes returns a provider for each mode that v has, by the name that a disk reports.
func (v vendor) modes() map[string]Provider {
	modes := map[string]Provider{"per-io": {Registration: PerIO}, "standing": {Registration: Standing}}
	if v.auto == "window" {
		modes["window"] = Provider{Registration: Window}
	}
	if v.offload {
		modes["signature-key"] = Provider{PIOffload: true}
	}
	return modes
}

// verifyIO logs in from v's device, in the mode that p is to pick, and checks what it writes.
func (v vendor) verifyIO(t *testing.T, p Provider, mode string, tgt *target.Target, protection lun.PIMode) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), verbstest.Patience)
	defer cancel()
	disk, err := lun.Open(ctx, lun.Config{
		Paths:   []iscsi.Dialer{iser.Dialer{Provider: p, Addr: via(v.profile, tgt.Addr().String())}},
		Session: iscsi.Config{InitiatorName: "iqn.2026-01.test:initiator", TargetName: targetName},
		PI:      protection,
	})
	if err != nil {
		t.Fatalf("log in from %s with %s: %v", v.profile, mode, err)
	}
	defer func() { must(t, disk.Close(ctx)) }()
	// Data in the command, behind it and fetched by Reads; in the arena and, last, outside it.
	c, seed := newClient(disk), int(sessions.Add(1))
	for _, n := range []int{512, 20 << 10, 160 << 10} {
		if err := c.roundTrip(4096, n, seed); err != nil {
			t.Fatalf("from %s with %s, PI mode %d: %v", v.profile, mode, protection, err)
		}
	}
	got := make([]byte, 4096)
	must(t, c.do(block.OpRead, 4096, got))
	stats := disk.Stats()
	switch transport := disk.Info().Transport; {
	case !bytes.Equal(got, verbstest.Pattern(160<<10 + seed)[:len(got)]):
		t.Errorf("from %s with %s: %v", v.profile, mode, errWrongData)
	case !strings.HasSuffix(transport, mode):
		t.Errorf("%s has %q, want %s", v.profile, transport, mode)
	case stats.Retries+stats.Reconnects+stats.PIErrors > 0, (stats.PIBlocksVerified > 0) != (protection == lun.PIRequire):
		t.Errorf("from %s with %s, PI mode %d: %+v", v.profile, mode, protection, stats)
	}
}

func TestEveryProfileHasAVendor(t *testing.T) {
	for _, name := range profileNames() {
		if name != "standin0" && name != "reads-256" && !slices.ContainsFunc(vendors, func(v vendor) bool { return v.profile == name }) {
			t.Errorf("no test of I/O has the profile %s", name)
		}
	}
}

func TestEveryVendorPassesVerifiedIOInEachMode(t *testing.T) {
	for _, v := range vendors {
		modes := v.modes()
		modes[v.auto] = Provider{} // which comes to the same keys
		for mode, p := range modes {
			t.Run(v.profile+"/"+mode, func(t *testing.T) {
				useStandIn(t)
				accepting := p
				if p.PIOffload { // a target has none
					accepting = Provider{}
				}
				tgt := startTarget(t, accepting, on(v.profile))
				v.verifyIO(t, p, mode, tgt, lun.PIRequire)
				v.verifyIO(t, p, mode, tgt, lun.PIOff)
			})
		}
	}
}

func TestVendorsServeEachOther(t *testing.T) {
	// These targets cannot invalidate their initiator's keys, or are not told its Read limits.
	awkward := map[string]string{"bnxt_re-44": "mlx5", "erdma-44": "e810-iwarp-64", "e810-iwarp-44": "x722-44"}
	pairVendors(t, func(near, far string) bool { return near == awkward[far] }, lun.PIRequire, lun.PIOff)
}

func TestHeavyAllVendorsServeEachOther(t *testing.T) {
	pairVendors(t, func(string, string) bool { return true }, lun.PIRequire)
}

func pairVendors(t *testing.T, wanted func(near, far string) bool, protections ...lun.PIMode) {
	for _, far := range vendors {
		initiators := slices.DeleteFunc(slices.Clone(vendors), func(near vendor) bool {
			return near.iwarp != far.iwarp || !wanted(near.profile, far.profile)
		})
		if len(initiators) == 0 {
			continue
		}
		t.Run(far.profile, func(t *testing.T) {
			useStandIn(t)
			tgt := startTarget(t, Provider{}, on(far.profile))
			for _, near := range initiators {
				for _, protection := range protections {
					near.verifyIO(t, Provider{}, near.auto, tgt, protection)
				}
			}
		})
	}
}
