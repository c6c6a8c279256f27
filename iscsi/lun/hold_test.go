package lun_test

import (
	"bytes"
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/lun"
	"github.com/iserctl/iserctl/iscsi/scsi"
)

const heldOff, heldSize = 64 << 10, 1024

func threeQueues(c *lun.Config) { c.Queues = 3 }

// startChanges has every way to change the last held block.
var startChanges = map[string]func(*disk, block.Queue) <-chan error{
	"write": func(_ *disk, q block.Queue) <-chan error {
		return block.Start(q, block.Request{Op: block.OpWrite, Off: heldOff + 512, Size: 4096, Buf: ramp(4096)})
	},
	"trim": func(_ *disk, q block.Queue) <-chan error {
		return block.Start(q, block.Request{Op: block.OpTrim, Off: 0, Size: 1 << 20})
	},
	"zero": func(_ *disk, q block.Queue) <-chan error {
		return block.Start(q, block.Request{Op: block.OpWriteZeroes, Off: heldOff + 512, Size: 512})
	},
	"Do": func(d *disk, _ block.Queue) <-chan error {
		done := make(chan error, 1)
		go func() {
			done <- d.Do(context.Background(), &iscsi.Task{
				CDB: scsi.RW{Write: true, LBA: heldOff/512 + 1, Blocks: 1}.CDB16(), Transfer: iscsi.Transfer{Write: true, Data: ramp(512)},
			})
		}()
		return done
	},
}

func TestAHoldWaitsForTheChangesBeforeIt(t *testing.T) {
	for name, start := range startChanges {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				dev := newDevice()
				dev.thin = true
				d := open(t, dev, threeQueues)
				var busy atomic.Bool
				busy.Store(true)
				dev.set(func() { dev.intercept = func(*request) (answer, bool) { return notYet, busy.Load() } })
				earlier := start(d, d.Queues()[2])
				synctest.Wait()
				time.AfterFunc(20*time.Millisecond, func() { busy.Store(false) })
				must(t, d.Hold(t.Context(), 1<<20, 512, func(block.Queue) error {
					if name != "Do" && !busy.Load() {
						t.Error("a hold of other blocks has waited")
					}
					return nil
				}))
				must(t, d.Hold(t.Context(), heldOff, heldSize, func(block.Queue) error {
					if synctest.Wait(); busy.Load() || len(earlier) == 0 {
						t.Error("the hold began while the change was pending")
					}
					return nil
				}))
			})
		})
	}
}

func TestAHoldKeepsLaterChangesBehindItsOwn(t *testing.T) {
	for name, start := range startChanges {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				dev := newDevice()
				dev.thin = true
				d := open(t, dev, threeQueues)
				var later []<-chan error
				must(t, d.Hold(t.Context(), heldOff, heldSize, func(own block.Queue) error {
					for _, q := range d.Queues() {
						later = append(later, start(d, q))
					}
					if time.Sleep(time.Second); len(dev.commands()) > 0 {
						t.Error("a change of held blocks was sent")
					}
					_, err := d.read(heldOff, heldSize)
					return errors.Join(err, d.write(heldOff-512, ramp(512)), d.write(heldOff+heldSize, ramp(512)), d.flush(),
						block.Do(own, block.Request{Op: block.OpWrite, FUA: true, Off: heldOff, Size: heldSize, Buf: make([]byte, heldSize)}))
				}))
				for _, done := range later {
					must(t, <-done)
				}
				if got, err := d.read(heldOff+512, 512); name == "write" && (err != nil || !bytes.Equal(got, ramp(512))) {
					t.Errorf("the later write is not on top; error %v", err)
				}
			})
		})
	}
}

func TestAHoldThatGivesUpLetsTheWritesGo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dev := newDevice()
		d := open(t, dev)
		dev.script(0x8a, unanswered)
		d.start(block.Request{Op: block.OpWrite, Off: heldOff, Buf: ramp(512)})
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
		defer cancel()
		written := make(chan error)
		time.AfterFunc(time.Millisecond, func() { written <- d.write(heldOff, ramp(512)) })
		if err := d.Hold(ctx, heldOff, heldSize, nil); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v", err)
		}
		must(t, <-written)
	})
}

func TestWithoutRecoveryNoWriteFollowsTheEndOfTheLink(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFabric(newDevice(), "1")
		d := f.open(t)
		must(t, d.StopRecovery())
		f.ports[0].set(func() {})
		time.Sleep(time.Minute)
		if err := d.write(0, ramp(512)); !errors.Is(err, block.ErrTransport) {
			t.Errorf("got %v", err)
		}
		f.want(t, "")

		d = f.open(t)
		f.ports[0].set(func() {})
		time.Sleep(time.Minute)
		if err := d.StopRecovery(); !errors.Is(err, block.ErrTransport) {
			t.Errorf("on a second link: %v", err)
		}
	})
}

func TestADiskThatStoppedRecoveryDoesNotLeaveItsPathByChoice(t *testing.T) {
	for _, spread := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			f := standbyFabric(0, 0)
			d, dev := f.open(t, func(c *lun.Config) { c.Spread = spread }), f.ports[0].dev
			must(t, d.StopRecovery())
			dev.set(func() { dev.groups[0] = 1 })
			time.Sleep(20 * time.Second)
			writes(t, d, 1)
			dev.script(0x8a, cannotCommunicate)
			writes(t, d, 1)
		})
	}
}
