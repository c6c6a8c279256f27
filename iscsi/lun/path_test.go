package lun_test

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/iscsi/lun"
	"github.com/iserctl/iserctl/iscsi/scsi"
	"github.com/iserctl/iserctl/pi"
)

func TestFailoverFencesWritesInDoubtWithAResetOnlyAcrossPortalGroups(t *testing.T) {
	for group, want := range map[string]string{
		"1": "p1 write, p2 login 0, p2 write",
		"2": "p1 write, p2 login 0, p2 function 5, p2 write",
	} {
		synctest.Test(t, func(t *testing.T) {
			dev := newDevice()
			f := newFabric(dev, "1", group)
			d := f.open(t)
			wantPaths(t, d, "active ready")
			done := stuckWrite(d, dev)
			f.ports[0].setDown(true)
			within(t, 100*time.Millisecond, done)
			f.want(t, want)
			wantPaths(t, d, "down active")
		})
	}
}

func TestIODoesNotReturnToAFailedPathWhoseWatcherIsBehind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dev := newDevice()
		f := newFabric(dev, "1", "1")
		d := f.open(t)
		f.mu.Lock()
		f.ports[0].down = true // for new connections only
		f.mu.Unlock()
		dev.script(0x8a, answer{Sense: scsi.Sense{Key: 6, Code: 0x2800}})
		must(t, d.write(0, ramp(512)))
		time.Sleep(10 * time.Second)
		f.want(t, "p1 write, p1 logout, p2 login 0, p2 write")
	})
}

func TestWriteThatTimedOutIsStillFencedBeforeTheNextOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dev := newDevice()
		f := newFabric(dev, "1", "2")
		d := f.open(t)
		done := stuckWrite(d, dev)
		f.ports[1].setDown(true)
		f.ports[0].setDown(true)
		if <-done == nil {
			t.Fatal("the write succeeded")
		}
		f.ports[1].setDown(false)
		time.Sleep(time.Second)
		must(t, d.write(0, ramp(512)))
		f.want(t, "p1 write, p2 login 0, p2 function 5, p2 write")
	})
}

func TestFailbackWaitsForASteadyPathAndLogsOutFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFabric(newDevice(), "1", "2")
		f.ports[0].setDown(true)
		d := f.open(t)
		wantPaths(t, d, "down active")
		f.ports[0].setDown(false)
		time.Sleep(4 * time.Second)
		wantPaths(t, d, "ready active")
		time.Sleep(2 * time.Second)
		wantPaths(t, d, "active ready")
		must(t, d.write(0, ramp(512)))
		f.want(t, "p2 logout, p1 login 0, p1 write")
	})
}

func TestFailbackToAPortThatRefusedInStandbyTakesOneLogin(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dev := newDevice()
		dev.groups = []byte{0, 1}
		f := newFabric(dev, "1", "2")
		d := f.open(t)
		time.Sleep(time.Second)
		dev.set(func() { dev.groups = []byte{2, 0} })
		writes(t, d, 1)
		time.Sleep(time.Second)
		must(t, d.flush())
		f.take()
		dev.set(func() { dev.groups = []byte{0, 1} })
		time.Sleep(12 * time.Second)
		wantPaths(t, d, "active ready")
		f.want(t, "p2 logout, p1 login 0")
	})
}

func TestPathToAnotherVolumeIsNeverUsed(t *testing.T) {
	for name, change := range map[string]func(*device){
		"designator": func(d *device) { d.naa = 2 },
		"larger":     func(d *device) { d.blocks *= 2 },
		"smaller":    func(d *device) { d.blocks /= 2 },
		"block size": func(d *device) { d.blocks, d.blockSize = d.blocks/8, 4096 },
		"PI type":    func(d *device) { d.piType = pi.Type3 },
	} {
		synctest.Test(t, func(t *testing.T) {
			f := newFabric(newDevice(), "1", "1")
			f.ports[1].dev = newDevice()
			change(f.ports[1].dev)
			d := f.open(t, func(c *lun.Config) { c.PI = lun.PIOff })
			wantPaths(t, d, "active foreign")
			cfg := f.config()
			cfg.PI, cfg.Resume = lun.PIOff, new(d.Info())
			f.ports[0].setDown(true)
			if d.write(0, ramp(512)) == nil || strings.Contains(f.take(), "p2") {
				t.Errorf("%s: the other path was used", name)
			}
			if _, err := tryOpen(t, cfg); !errors.Is(err, lun.ErrDifferentLUN) && name != "larger" { // a takeover cannot rule out growth
				t.Errorf("%s: a takeover on the other path gave %v", name, err)
			}
		})
	}
}

func TestLargerLUNOnAPathThatHidItsSizeIsGrowthUnlessItsIdentityIsAStockOne(t *testing.T) {
	for _, stock := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			first, other := newDevice(), newDevice()
			first.likeTGT, other.likeTGT, other.blocks = stock, stock, 2*first.blocks
			other.script(0x9e, slices.Repeat([]answer{{Sense: scsi.Sense{Key: 2, Code: 0x040b}}}, 3)...)
			f := newFabric(first, "1", "1")
			f.ports[1].dev = other
			d := f.open(t)
			wantPaths(t, d, "active ready")
			cfg := f.config()
			cfg.Resume = new(d.Info())
			other.script(0x9e)
			f.ports[0].setDown(true)
			if err := d.write(0, ramp(512)); (err != nil) != stock || strings.Contains(f.take(), "p2 write") == stock {
				t.Errorf("stock identity %v: the write gave %v", stock, err)
			}
			if _, err := tryOpen(t, cfg); errors.Is(err, lun.ErrDifferentLUN) != stock {
				t.Errorf("stock identity %v: a takeover gave %v", stock, err)
			}
		})
	}
}

func TestGrowthDoesNotMakeAPathForeign(t *testing.T) {
	for _, wasUp := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			dev := newDevice()
			f := newFabric(dev, "1", "1")
			f.ports[1].setDown(!wasUp)
			d := f.open(t)
			dev.set(func() { dev.blocks *= 2 }) // with no unit attention, as on tgt
			f.ports[1].setDown(false)
			time.Sleep(time.Second)
			f.ports[0].setDown(true)
			if must(t, d.write(0, ramp(512))); d.Info().Size != 1<<30 {
				t.Errorf("the size is %d", d.Info().Size)
			}
		})
	}
}

func TestIOFollowsTheOptimizedPortGroup(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dev := newDevice()
		dev.groups = []byte{2, 1, 0} // standby, non-optimized, optimized
		f := newFabric(dev, "1", "2", "3")
		d := f.open(t)
		wantPaths(t, d, "standby ready active")

		dev.set(func() { dev.groups = []byte{0, 1, 2} })
		within(t, time.Second, d.start(block.Request{Op: block.OpWrite, Buf: ramp(512)}))
		time.Sleep(2 * time.Minute)
		wantPaths(t, d, "active ready standby")
	})
}

func TestFailbackToAControllerThatWasPoweredOnLosesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dev := newDevice()
		f := newFabric(dev, "1", "2")
		f.ports[0].setDown(true)
		d := f.open(t)
		must(t, d.write(0, ramp(512)))
		dev.script(0x00, poweredOn)
		f.ports[0].setDown(false)
		time.Sleep(10 * time.Second)
		wantPaths(t, d, "active ready")
		must(t, d.flush())
	})
}

func TestPathThatWasOnlyResetFencesItsOwnWrites(t *testing.T) {
	for range 20 { // its watcher may or may not have noticed
		synctest.Test(t, func(t *testing.T) {
			dev := newDevice()
			f := newFabric(dev, "1", "2")
			done := stuckWrite(f.open(t), dev)
			f.ports[0].setDown(false)
			must(t, <-done)
			f.want(t, "p1 write, p1 login 0, p1 write")
		})
	}
}

func TestResumeStartsOnTheLastPathAndResetsNothingAfterACleanClose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFabric(newDevice(), "1", "2")
		f.ports[0].setDown(true)
		d := f.open(t)
		must(t, d.Close(t.Context()))
		f.ports[0].setDown(false)
		cfg := f.config()
		cfg.Resume = new(d.Info())
		_, err := tryOpen(t, cfg)
		must(t, err)
		f.want(t, "p2 logout, p2 login 0")
	})
}

// LIO keeps unit attentions for an initiator name in a portal group, and not for each session (target_core_ua.c).
func TestAChangeThatOnlyTheWatcherHearsOfStopsTheIO(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFabric(newDevice(), "1", "2")
		d, dev := f.open(t), f.ports[0].dev
		f.ports[1].setDown(true)
		dev.set(func() { dev.naa = 2 })
		dev.script(0x00, lunsChanged)
		time.Sleep(6 * time.Second)
		if err := d.write(0, ramp(512)); err == nil {
			t.Error("another volume was written to")
		}
	})
}
