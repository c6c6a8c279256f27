//go:build cgo

package rdmacore

import (
	"path/filepath"
	"testing"

	"github.com/iserctl/iserctl/internal/target"
	"github.com/iserctl/iserctl/internal/target/store"
	"github.com/iserctl/iserctl/internal/testkit/blocktest"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/lun"
	"github.com/iserctl/iserctl/iser"
	"github.com/iserctl/iserctl/pi"
)

func TestCallersMemoryListsAndTuplesWorkInEveryMode(t *testing.T) {
	eachMode(t, func(t *testing.T, p Provider) {
		for piType, blockSize := range map[pi.Type]int{pi.None: 512, pi.Type1: 512, pi.Type2: 4096, pi.Type3: 4096} {
			unit, err := store.Open(filepath.Join(t.TempDir(), "disk.img"), store.Options{Size: 1 << 20, BlockSize: blockSize, PIType: &piType})
			must(t, err)
			tgt, err := target.Start(target.Config{Name: targetName, LUNs: []*store.LUN{unit}, Provider: p, Listen: anywhere})
			must(t, err)
			disk, err := lun.Open(t.Context(), lun.Config{
				Paths:   []iscsi.Dialer{iser.Dialer{Provider: p, Addr: tgt.Addr().String()}},
				Session: iscsi.Config{InitiatorName: "iqn.2026-01.test:initiator", TargetName: targetName, Limits: iscsi.Limits{Depth: 8, MaxTransfer: 33 << 10}},
			})
			must(t, err)
			blocktest.Exercise(t, disk, unit, uint64(piType), 16)
			if piType <= pi.Type1 {
				before := disk.Stats()
				blocktest.Restless(t, disk, 1)
				if s := disk.Stats(); s.Retries+s.Reconnects != 0 || s.PIErrors != before.PIErrors {
					t.Errorf("type %d, with memory that keeps changing: %+v", piType, s)
				}
			}
			if n := blocktest.Allocations(t, disk, disk.Geometry(), 16<<10); n != 0 {
				t.Errorf("type %d: a write and a read make %v allocations", piType, n)
			}
			must(t, disk.Close(t.Context()))
			must(t, tgt.Close())
			must(t, unit.Close())
		}
	})
}
