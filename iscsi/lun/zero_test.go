package lun_test

import (
	"bytes"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/internal/testkit/iscsitest"
	"github.com/iserctl/iserctl/iscsi/lun"
	"github.com/iserctl/iserctl/iscsi/pdu"
	"github.com/iserctl/iserctl/pi"
)

const opWriteSame = 0x93

func (d *disk) zero(lba, blocks int64) result {
	return d.start(block.Request{Op: block.OpWriteZeroes, Off: lba * 512, Size: blocks * 512})
}

func TestWriteSameCarriesOneBlockAndNoTuple(t *testing.T) {
	for _, typ := range []pi.Type{pi.Type1, pi.Type3} {
		dev := newDevice()
		dev.piType = typ
		d := open(t, dev)
		var sent []*request
		var data []byte
		dev.set(func() {
			dev.intercept = func(r *request) (answer, bool) {
				sent, data = append(sent, r), r.Fetch()
				return answer{}, true
			}
		})
		must(t, <-d.zero(7, 8))
		dev.set(func() { dev.intercept = nil })
		if r := sent[0]; len(sent) != 1 || r.CDB[0] != opWriteSame || r.CDB[1] != 0 || r.Get(pdu.EDTL) != 512 || !bytes.Equal(data, make([]byte, 512)) {
			t.Errorf("%v: %d commands, the first % x with %d bytes", typ, len(sent), r.CDB, len(data))
		}
	}
}

// openFragile attaches dev behind a portal that hangs up on each WRITE SAME for which fatal says so.
func openFragile(t *testing.T, dev *device, queues int, fatal func(blocks uint32) bool) *disk {
	return open(t, dev, func(c *lun.Config) {
		c.Queues = queues
		c.Paths[0] = &iscsitest.Portal{Serve: func(c *iscsitest.Conn) {
			if c.AcceptLogin() {
				c.Run(func(r *request) bool {
					return (r.CDB[0] != opWriteSame || !fatal(be.Uint32(r.CDB[10:]))) && dev.respond(c, r)
				})
			}
		}}
		c.RecoveryTimeout = time.Minute
	})
}

func TestWriteSameThatEndsTheLinkCostsOneReconnect(t *testing.T) {
	for _, queues := range []int{1, 3} {
		synctest.Test(t, func(t *testing.T) {
			const requests, blocks = 200, 9 // more requests than a session takes at once
			dev := newDevice()
			d := openFragile(t, dev, queues, func(blocks uint32) bool { return blocks > 1 })
			must(t, d.write(0, ramp((requests*blocks+2)*512)))
			must(t, <-d.zero(1<<19, 1)) // this success vouches for no longer one

			var all []result
			for i := range int64(requests) {
				all = append(all, d.zero(1+i*blocks, blocks))
			}
			for _, done := range all {
				must(t, <-done)
			}
			got, err := d.read(0, (requests*blocks+2)*512)
			if want := slices.Concat(ramp(512), make([]byte, requests*blocks*512), ramp(512)); err != nil || !bytes.Equal(got, want) {
				t.Errorf("wrong data, or error %v", err)
			}
			if s := d.Stats(); s.Reconnects != 1 || s.PIBlocksVerified != requests*blocks+2 {
				t.Errorf("with %d queues: %+v", queues, s)
			}
		})
	}
}

func TestWriteSameThatHasWorkedGetsOneMoreTry(t *testing.T) {
	for losses, next := range map[int32]byte{1: opWriteSame, 2: 0x8a} {
		synctest.Test(t, func(t *testing.T) {
			var left atomic.Int32
			dev := newDevice()
			d := openFragile(t, dev, 1, func(uint32) bool { return left.Add(-1) >= 0 })
			must(t, <-d.zero(0, 8))
			left.Store(losses)
			must(t, <-d.zero(0, 8))
			dev.commands()
			must(t, <-d.zero(0, 8))
			if ops := opcodes(dev.commands()); !bytes.Equal(ops, []byte{next}) || d.Stats().Reconnects != uint64(losses) {
				t.Errorf("after %d losses and %d reconnects, zeroing sent % x", losses, d.Stats().Reconnects, ops)
			}
		})
	}
}

func TestOneLostLinkDoesNotCostALUNWithoutPIItsWriteSame(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var met atomic.Bool
		dev := newDevice()
		dev.piType = pi.None
		d := openFragile(t, dev, 1, func(uint32) bool { return !met.Swap(true) })
		must(t, <-d.zero(0, 8))
		dev.commands()
		must(t, <-d.zero(0, 8))
		if ops := opcodes(dev.commands()); !bytes.Equal(ops, []byte{opWriteSame}) || d.Stats().Reconnects != 1 {
			t.Errorf("after %d reconnects, zeroing sent % x", d.Stats().Reconnects, ops)
		}
	})
}

func TestALongZeroingIsCutAtWholeMiB(t *testing.T) {
	dev := thinDevice()
	must(t, <-open(t, dev).zero(5, 140000))
	var ends []uint64
	for _, cdb := range dev.commands() {
		ends = append(ends, be.Uint64(cdb[2:])+uint64(be.Uint32(cdb[10:])))
	}
	if want := []uint64{32 * 2048, 63 * 2048, 140005}; !slices.Equal(ends, want) {
		t.Errorf("the commands end at %v, want %v", ends, want)
	}
}
