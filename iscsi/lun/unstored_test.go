package lun_test

import (
	"bytes"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/lun"
	"github.com/iserctl/iserctl/iscsi/scsi"
	"github.com/iserctl/iserctl/pi"
)

// No refusal of a flush, or of a write with FUA, may end in a flush that vouches for lost writes.

func (d *disk) writeWithFUA() error {
	return <-d.start(block.Request{Op: block.OpWrite, FUA: true, Buf: ramp(512)})
}

// LIO and tgt follow a write with FUA by an fsync, whose error Linux reports only once, for the whole file.
func TestFailedFUAWriteOverUnflushedWritesIsALoss(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dev := named("")
		d := open(t, dev)
		dev.script(0x8a, says("02/08/00"))
		must(t, d.writeWithFUA())
		must(t, d.flush())
		for name, write := range map[string]func() error{
			"a request": d.writeWithFUA,
			"Do": func() error {
				cdb := scsi.RW{Write: true, FUA: true, Blocks: 1}.CDB16()
				return d.Do(t.Context(), &iscsi.Task{CDB: cdb, Transfer: iscsi.Transfer{Write: true, Data: ramp(512)}})
			},
		} {
			must(t, d.write(512, ramp(512)))
			dev.script(0x8a, says("02/08/00"))
			if err, next := write(), d.flush(); err == nil || !errors.Is(next, block.ErrWritesLost) {
				t.Errorf("%s: the write gave %v, and the next flush %v", name, err, next)
			}
			must(t, d.flush())
		}
	})
}

// Of two fsyncs of one file, only one gets the error, and that may be the one which ends last.
func TestFailedFlushIsNotHiddenByOneThatOvertakesIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFabric(newDevice(), "1")
		d := f.open(t, func(c *lun.Config) { c.Queues = 2 })
		must(t, d.write(0, ramp(512)))
		f.ports[0].setIntercept(func(*request) (answer, bool) {
			f.ports[0].setIntercept(nil)
			time.Sleep(time.Second)
			return says("02/08/00"), true
		})
		slow := block.Start(d.Queues()[0], block.Request{Op: block.OpFlush})
		synctest.Wait()
		must(t, block.Do(d.Queues()[1], block.Request{Op: block.OpFlush}))
		if err := <-slow; !errors.Is(err, block.ErrWritesLost) {
			t.Errorf("the flush that failed at the target gave %v", err)
		}
	})
}

func TestFailedFlushTakesTheIOOffAPathThatCannotServe(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFabric(newDevice(), "1", "2")
		d := f.open(t)
		must(t, d.write(0, ramp(512)))
		f.ports[0].always(says("02/08/00"), 0x35, 0x8a)
		if err := d.flush(); !errors.Is(err, block.ErrWritesLost) {
			t.Errorf("the first flush gave %v", err)
		}
		must(t, d.writeWithFUA())
		must(t, d.flush())
	})
}

func TestRefusedFlushIsDoneOnlyWithoutASignOfACache(t *testing.T) {
	for name, tc := range map[string]struct {
		refusal string
		before  func(*disk)
		done    bool
	}{
		"no such command":  {"05/24/00", func(*disk) {}, true},
		"access denied":    {"05/20/02", func(*disk) {}, false},
		"one has worked":   {"05/24/00", func(d *disk) { _ = d.flush() }, false},
		"a probe has told": {"05/24/00", func(d *disk) { _, _ = d.Rescan(t.Context()) }, false},
	} {
		dev := newDevice()
		dev.piType = pi.None
		dev.script(0x1a, says("status 18")) // so the login learns nothing of the cache
		d := open(t, dev)
		tc.before(d)
		must(t, d.write(0, ramp(512)))
		dev.script(0x35, says(tc.refusal))
		if err := d.flush(); (err == nil) != tc.done {
			t.Errorf("%s: the flush gave %v", name, err)
		}
	}
}

// The fsync that failed may have been for a write whose answer was still on its way.
func TestWriteThatWasUnderWayDuringAFailedFlushIsSentAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dev := newDevice()
		f := newFabric(dev, "1")
		d := f.open(t, func(c *lun.Config) { c.Queues = 2 })
		f.ports[0].setIntercept(func(r *request) (answer, bool) {
			f.ports[0].setIntercept(nil)
			r.Fetch() // and never stored
			time.Sleep(time.Second)
			return answer{}, true
		})
		slow := block.Start(d.Queues()[0], block.Request{Op: block.OpWrite, Buf: ramp(512), Size: 512})
		synctest.Wait()
		dev.script(0x35, says("02/08/00"))
		must(t, block.Do(d.Queues()[1], block.Request{Op: block.OpFlush}))
		must(t, <-slow)
		if got, err := d.read(0, 512); err != nil || !bytes.Equal(got, ramp(512)) {
			t.Errorf("the write is gone; error %v", err)
		}
	})
}
