package fault_test

import (
	"bytes"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/lun"
	"github.com/iserctl/iserctl/pi"
	"github.com/iserctl/iserctl/test/internal/harness"
	"github.com/iserctl/iserctl/test/internal/proxy"
)

func TestSmallWriteTakesOneRoundTrip(t *testing.T) {
	for _, tc := range []struct {
		piType    pi.Type
		blockSize int
		mode      lun.PIMode
	}{
		{pi.Type1, 512, lun.PIRequire}, {pi.Type2, 512, lun.PIRequire}, {pi.Type3, 512, lun.PIRequire},
		{pi.Type1, 4096, lun.PIRequire}, {pi.Type2, 4096, lun.PIRequire}, {pi.Type3, 4096, lun.PIRequire},
		{pi.Type1, 512, lun.PIOff}, {pi.None, 4096, lun.PIAuto},
	} {
		t.Run(fmt.Sprintf("%+v", tc), func(t *testing.T) {
			t.Parallel()
			s := newSite(t, setup{piType: tc.piType, blockSize: tc.blockSize})
			wire, cfg := proxy.Start(t, s.portal), s.config()
			cfg.Paths, cfg.PI, cfg.Session.NoPing = []iscsi.Dialer{s.dialer(wire.Addr())}, tc.mode, true
			d := open(t, cfg)

			// Each round trip has one turn of the target, which takes 20 ms to reach.
			var trips atomic.Int64
			var asked atomic.Bool
			wire.SetHook(func(f *proxy.Frame) {
				if f.Dir == proxy.ToTarget && !asked.Swap(true) {
					time.Sleep(20 * time.Millisecond)
				} else if f.Dir == proxy.ToInitiator && asked.Swap(false) {
					trips.Add(1)
				}
			})
			for size, want := range map[int]int64{4 << 10: 1, 8 << 10: 1, 16 << 10: 1, 20 << 10: 2} {
				for lba := range 3 { // a buffer, a scatter list, and one with the caller's tuples
					if lba == 2 && tc.mode == lun.PIOff {
						break
					}
					data, got, keys := harness.Random(byte(size>>10+lba), size), make([]byte, size), d.Stats().Registrations
					trips.Store(0)
					check(t, d.do(block.OpWrite, lba, data))
					if n, made := trips.Load(), d.Stats().Registrations-keys; n != want || int64(made) != want-1 {
						t.Errorf("%d bytes at LBA %d took %d round trips and %d keys", size, lba, n, made)
					}
					if check(t, d.do(block.OpRead, lba, got)); !bytes.Equal(got, data) {
						t.Errorf("%d bytes at LBA %d came back changed", size, lba)
					}
				}
			}
		})
	}
}

// inline reports whether a small write goes without a key.
func (d disk) inline(t *testing.T) bool {
	keys := d.Stats().Registrations
	check(t, d.do(block.OpWrite, 99, stamped(99, 8, 1)))
	return d.Stats().Registrations == keys
}

// regroup has the site's last path lead to another portal group.
func (s *site) regroup(t *testing.T) {
	wire := proxy.Start(t, s.portal)
	wire.SetHook(func(f *proxy.Frame) {
		const key = "TargetPortalGroupTag="
		if i := bytes.Index(f.ULPDU, []byte(key)); i >= 0 {
			f.ULPDU[i+len(key)] = '2'
		}
	})
	s.relays[s.paths-1].SetTarget(wire.Addr())
}

func TestWritesGoInlineOnlyOnceEveryPathIsSeenInOnePortalGroup(t *testing.T) {
	for _, spread := range []bool{false, true} {
		for _, several := range []bool{false, true} {
			t.Run(fmt.Sprintf("spread %v, several groups %v", spread, several), func(t *testing.T) {
				t.Parallel()
				s := newSite(t, setup{piType: pi.Type1, paths: 2, spread: spread})
				if s.relays[1].SetBroken(true); several {
					s.regroup(t)
				}
				d := open(t, s.config())
				if d.inline(t) {
					t.Error("a write went inline while a path had never been up")
				}
				s.relays[1].SetBroken(false)
				harness.Await(t, "the second path", func() bool { return d.Paths()[1].State >= lun.PathReady })
				if d.inline(t) == several {
					t.Errorf("with both paths up, a write went inline: %v", several)
				}
			})
		}
	}
}

func TestWritesStopGoingInlineWhenAPathChangesItsPortalGroup(t *testing.T) {
	s := newSite(t, setup{piType: pi.Type1, paths: 1})
	d := open(t, s.config())
	if !d.inline(t) {
		t.Error("no write went inline to begin with")
	}
	s.regroup(t)
	s.relays[0].Cut()
	harness.Await(t, "a new login", func() bool { return d.Stats().Reconnects > 0 })
	if d.inline(t) {
		t.Error("a write went inline")
	}
}

// A later process that cannot log in as the earlier one has only a LUN reset for its fence.
// The unit attention stops the first held write, and the target must stop the others.
func TestHeldInlineWritesNeverLandAfterALUNReset(t *testing.T) {
	const writes = 4
	s := newSite(t, setup{piType: pi.Type1, paths: 1})
	d, r := open(t, s.config()), s.relays[0]
	r.Hold()
	var writing sync.WaitGroup
	for range writes {
		writing.Go(func() { _ = d.do(block.OpWrite, 0, stamped(0, 8, 1)) })
	}
	harness.Await(t, "the writes to reach the relay", func() bool { return r.Held() > writes*8*(blockSize+pi.TupleLen) })
	d.abandon()
	writing.Wait()

	later, err := iscsi.Login(t.Context(), s.dialer(s.portal), iscsi.Config{InitiatorName: "iqn.2026-01.test:later", TargetName: targetName})
	check(t, err)
	defer later.Close(errors.New("the test is over"))
	check(t, later.ResetLUN(t.Context(), 0))
	other := s.stranger(t)
	check(t, other.do(block.OpWrite, 0, stamped(0, 8, 2)))
	if r.Release(); !holds(t, other, 2) {
		t.Error("an old write landed on the new one")
	}
}
