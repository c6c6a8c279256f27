//go:build cgo

package rdmacore

import (
	"path"
	"testing"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/iscsi/lun"
)

func TestEachModeMovesItsOwnCounters(t *testing.T) {
	const n = 32 << 10
	type counts struct{ registrations, remote, local, copied, direct uint64 }
	// Of a write and a read in the arena, and a read outside it: without PI, and with it.
	wants := map[string][2]counts{
		"window":        {{3, 3, 0, n, 2 * n}, {3, 3, 0, 3 * n, 0}},
		"per-io":        {{3, 0, 3, n, 2 * n}, {3, 0, 3, 3 * n, 0}},
		"signature-key": {{3, 3, 0, n, 2 * n}, {3, 3, 0, n, 2 * n}},
		"standing":      {{0, 0, 0, 3 * n, 0}, {0, 0, 0, 3 * n, 0}},
	}
	eachMode(t, func(t *testing.T, p Provider) {
		tgt := startTarget(t, p, anywhere)
		for i, mode := range []lun.PIMode{lun.PIOff, lun.PIRequire} {
			disk := mustOpenDisk(t, p, tgt, mode)
			c := newClient(disk)
			must(t, c.roundTrip(0, n, i))
			must(t, c.do(block.OpRead, 0, make([]byte, n)))
			s := disk.Stats()
			got := counts{s.Registrations, s.RemoteInvalidations, s.LocalInvalidations, s.CopiedBytes, s.DirectBytes}
			if want := wants[path.Base(t.Name())][i]; got != want {
				t.Errorf("PI mode %d: counted %+v, want %+v", mode, got, want)
			}
			must(t, c.do(block.OpWrite, 0, make([]byte, 8<<10))) // it goes inline
			if now := disk.Stats(); now.Registrations != s.Registrations || now.CopiedBytes != s.CopiedBytes+8<<10 {
				t.Errorf("PI mode %d: a small write changed the counters from %+v to %+v", mode, s, now)
			}
			must(t, disk.Close(t.Context()))
		}
	})
}
