package e2e

import (
	"bytes"
	"crypto/subtle"
	"errors"
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/iserctl/iserctl/test/internal/harness"
	"github.com/iserctl/iserctl/test/internal/proxy"
	"github.com/iserctl/iserctl/test/internal/relay"
)

func TestDamageInTheFilesFailsOnlyThatBlockUntilItIsRewritten(t *testing.T) {
	forEachFormat(t, func(_ *testing.T, r *harness.Rig, f harness.Format) {
		target := r.StartTarget(f, harness.FilledSize)
		harness.Fill(target, r.LoginSocket(target.URL)).CheckStoredDamage()
	})
}

// The target's files stay good here, so only the initiator can find the damage.
func TestDamageAfterTheTargetsCheckFailsOnlyThatBlock(t *testing.T) {
	forEachFormat(t, func(t *testing.T, r *harness.Rig, f harness.Format) {
		lun, wire := fillThroughProxy(t, r, f)
		for i, d := range f.Damages() {
			t.Log("damage:", d.Name)
			lba := lun.Victim(i)
			bad := d.Apply(lun.Target, lba)
			wire.SetHook(proxy.Flip(proxy.ToInitiator, uint64(lba), difference(lun.Target.Stored(lba), bad)))
			lun.ExpectCaught(d, lba, bad)
			lun.Attachment.AwaitLog(fmt.Sprint("lba=", lba), "found_by=initiator")

			wire.SetHook(nil)
			lun.Disk.Expect(0, lun.Data)
		}
	})
}

func TestWriteDamagedOnItsWayIsRefusedAndNothingIsStored(t *testing.T) {
	forEachFormat(t, func(t *testing.T, r *harness.Rig, f harness.Format) {
		lun, wire := fillThroughProxy(t, r, f)
		for i, d := range f.Damages() {
			t.Log("damage:", d.Name)
			// The victim is the last of three blocks, and the only one that is written with its old
			// data. So its bytes on the wire are known, and a partial store would show in the others.
			lba := lun.Victim(i)
			first := lba - 2
			off := first * int64(f.BlockSize)
			data := append(harness.Random(2, 2*f.BlockSize), lun.Target.Stored(lba).Data()...)
			stored := func() []byte {
				return bytes.Join([][]byte{lun.Target.Stored(first), lun.Target.Stored(first + 1), lun.Target.Stored(lba)}, nil)
			}
			before, errorsBefore := stored(), lun.Attachment.Stats().PIErrors

			wire.SetHook(proxy.Flip(proxy.ToTarget, uint64(lba), difference(lun.Target.Stored(lba), d.Apply(lun.Target, lba))))
			if err := lun.Disk.TryWrite(off, data); !errors.Is(err, syscall.EIO) {
				t.Fatalf("the damaged write returned %v, want EIO", err)
			}
			if !bytes.Equal(stored(), before) {
				t.Fatal("the refused write changed the target's files")
			}
			if lun.Attachment.Stats().PIErrors <= errorsBefore {
				t.Error("pi_errors did not rise")
			}
			lun.Attachment.AwaitLog(fmt.Sprint("lba=", lba), "field="+d.Field.String(), "op=write", "found_by=target")

			wire.SetHook(nil)
			lun.Disk.Write(off, data)
			copy(lun.Data[off:], data)
			lun.Disk.Expect(0, lun.Data)
		}
	})
}

// This is the control for the tests above: the proxy's damage gets past the CRC of MPA.
func TestDamageOnTheWireGoesUnnoticedWithPIOff(t *testing.T) {
	r := harness.New(t)
	target := r.StartTarget(harness.DefaultFormat, harness.FilledSize)
	wire := proxy.Start(t, target.Portal())
	lun := harness.Fill(target, r.LoginSocket(target.Via(wire.Addr()), "--pi", "off"))

	lba, mask := lun.Victim(0), make([]byte, 512)
	mask[100] = 1
	wire.SetHook(proxy.Flip(proxy.ToInitiator, uint64(lba), mask))
	lun.Data[lba*512+100] ^= 1
	lun.Disk.Expect(0, lun.Data)
}

// Both ends place a long segment, and check its tuples, before they know its CRC.
func TestDamageThatTheCRCFindsIsSentAgainAndIsNoPIError(t *testing.T) {
	r := harness.New(t)
	target := r.StartTarget(harness.DefaultFormat, 1<<20)
	network := relay.Start(t, target.Portal())
	// The first connection is struck in the write. The second carries that, and is struck in the read.
	damage := relay.Fault{Kind: relay.Damage, At: 100_000, Time: time.Minute}
	plan := []relay.Fault{damage, damage}
	plan[0].ToTarget = true
	network.SetPlan(func() (f relay.Fault) {
		if n := network.Struck(relay.Damage); n < len(plan) {
			f = plan[n]
		}
		return f
	})
	a := r.LoginSocket(target.Via(network.Addr()))
	disk, data := a.Open(), harness.Random(1, 256<<10)
	disk.Write(0, data)
	disk.Expect(0, data)
	target.AwaitLog("from the peer: bad CRC")
	target.AwaitLog("terminated the iWARP connection: bad CRC")
	if struck, n := network.Struck(relay.Damage), a.Stats().PIErrors; struck != 2 || n != 0 || strings.Contains(target.Log(), "guard") {
		t.Errorf("%d faults gave %d PI errors, and the target said:\n%s", struck, n, target.Log())
	}
}

func fillThroughProxy(t *testing.T, r *harness.Rig, f harness.Format) (*harness.Filled, *proxy.Proxy) {
	target := r.StartTarget(f, harness.FilledSize)
	wire := proxy.Start(t, target.Portal())
	return harness.Fill(target, r.LoginSocket(target.Via(wire.Addr()))), wire
}

// difference returns the bits in which two blocks differ.
func difference(a, b harness.Block) []byte {
	mask := make([]byte, len(a))
	subtle.XORBytes(mask, a, b)
	return mask
}
