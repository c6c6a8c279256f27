package lun_test

import (
	"bytes"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/internal/testkit/iscsitest"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/lun"
	"github.com/iserctl/iserctl/iscsi/scsi"
)

func writeTask(fua bool) *iscsi.Task {
	return &iscsi.Task{CDB: scsi.RW{Write: true, FUA: fua, LBA: 1, Blocks: 1}.CDB16(), Transfer: iscsi.Transfer{Write: true, Data: ramp(512)}}
}

func TestDoChangesNoBlockOfAReadOnlyDisk(t *testing.T) {
	dev := newDevice()
	d := open(t, dev, func(c *lun.Config) { c.ReadOnly = true })
	for _, tc := range []struct {
		cdb           []byte
		data, refused bool
	}{
		{[]byte{0x8a}, true, true},
		{[]byte{0x42}, true, true},
		{[]byte{0x89}, true, true},               // COMPARE AND WRITE
		{[]byte{0xd0}, true, true},               // a vendor's
		{[]byte{0x93, 0x01}, false, true},        // WRITE SAME with NDOB
		{[]byte{0: 0x7f, 9: 0x0d}, false, true},  // WRITE SAME(32)
		{[]byte{0x04}, false, true},              // FORMAT UNIT
		{[]byte{0x5f}, true, false},              // PERSISTENT RESERVE OUT
		{[]byte{0: 0x7f, 9: 0x09}, false, false}, // READ(32)
	} {
		err := d.Do(t.Context(), &iscsi.Task{CDB: scsi.NewCDB(tc.cdb, nil), Transfer: iscsi.Transfer{Write: tc.data}})
		if sent := len(dev.commands()) > 0; errors.Is(err, block.ErrReadOnly) != tc.refused || sent == tc.refused {
			t.Errorf("% x: sent %v, error %v", tc.cdb, sent, err)
		}
	}
}

func TestWriteThroughDoCountsAsUnflushed(t *testing.T) {
	for _, fua := range []bool{false, true} {
		dev := newDevice()
		d := open(t, dev)
		must(t, d.Do(t.Context(), writeTask(fua)))
		if losePower(t, d, dev); (d.flush() == nil) != fua {
			t.Errorf("with FUA %v, the flush did not tell the truth", fua)
		}
	}
}

func TestFlushThroughDoTellsTheTruth(t *testing.T) {
	dev := newDevice()
	d := open(t, dev)
	flush := func() error { return d.Do(t.Context(), &iscsi.Task{CDB: scsi.SynchronizeCache()}) }
	must(t, d.write(0, ramp(512)))
	must(t, flush())
	losePower(t, d, dev)
	must(t, flush())
	must(t, d.write(0, ramp(512)))
	if losePower(t, d, dev); flush() == nil {
		t.Error("it vouched for a lost write")
	}
}

func TestDoWritesOnlyToAConfirmedVolume(t *testing.T) {
	for _, code := range []scsi.Code{0x3f0e, 0x2a09, 0x2900, 0x2800} {
		synctest.Test(t, func(t *testing.T) {
			dev := newDevice()
			d := newFabric(dev, "1").open(t)
			news := answer{Sense: scsi.Sense{Key: 6, Code: code}}
			dev.script(0x8a, news)
			must(t, d.Do(t.Context(), writeTask(false)))

			dev.set(func() {
				dev.naa = 2
				clear(dev.stored)
			})
			dev.script(0x8a, news)
			if d.Do(t.Context(), writeTask(false)) == nil || dev.stored[1] != nil {
				t.Errorf("after sense %04x, the other volume was written to", code)
			}
		})
	}
}

// swapping is a portal that holds a write back. It gives the next command the news
// that the volume has changed, and then the write its success.
func swapping(dev *device) *iscsitest.Portal {
	return &iscsitest.Portal{Serve: func(c *iscsitest.Conn) {
		var write *request
		c.AcceptLogin()
		c.Run(func(r *request) bool {
			switch {
			case r.CDB[0] == 0x8a:
				write = r
			case write != nil:
				dev.set(func() { dev.naa = 2 })
				c.Respond(r, answer{Sense: scsi.Sense{Key: 6, Code: 0x3f0e}})
				dev.respond(c, write)
				write = nil
			default:
				dev.respond(c, r)
			}
			return true
		})
	}}
}

func TestNoWriteSucceedsAfterDoHasBeenToldOfAnotherVolume(t *testing.T) {
	for round := range 20 { // the scheduler has a say
		synctest.Test(t, func(t *testing.T) {
			d, err := tryOpen(t, config(swapping(newDevice())))
			must(t, err)
			written := make(result, 1)
			go func() {
				if round%2 == 0 {
					written <- d.Do(t.Context(), writeTask(false))
				} else {
					written <- d.write(0, ramp(512))
				}
			}()
			synctest.Wait()
			if d.Do(t.Context(), &iscsi.Task{CDB: scsi.TestUnitReady()}) == nil || <-written == nil {
				t.Errorf("round %d: a command that may have reached another volume succeeded", round)
			}
		})
	}
}

func TestCloseFlushesAfterAWriteThroughDo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dev := newDevice()
		d := open(t, dev)
		dev.script(0x8a, notYet)
		done := make(result, 1)
		go func() { done <- d.Do(t.Context(), writeTask(false)) }()
		synctest.Wait()
		must(t, d.Close(t.Context()))
		within(t, time.Second, done)
		if ops := opcodes(dev.commands()); !bytes.Equal(ops, []byte{0x8a, 0x8a, 0x35}) {
			t.Errorf("sent % x", ops)
		}
	})
}
