package lun_test

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/scsi"
)

// What becomes of the paths that go on when another is left.

var lunsChanged = answer{Sense: scsi.Sense{Key: 6, Code: 0x3f0e}}

// replaceable spreads over two paths, of which the first has a device of its own.
func replaceable(t *testing.T, dev *device) (*fabric, *disk, *device) {
	t.Helper()
	f, first := newFabric(dev, "1", "2"), newDevice()
	first.groups = slices.Clone(dev.groups)
	f.ports[0].dev = first
	return f, f.open(t, spreading), first
}

func TestSurvivingPathIsNotResetIfItNowLeadsToAnotherVolume(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, d, first := replaceable(t, newDevice())
		done := stuckOn(d, f.ports[1])
		first.set(func() { first.naa = 2 })
		f.ports[1].setDown(true)
		time.Sleep(3 * time.Second)
		f.ports[1].setDown(false)
		if err, journal := <-done, f.take(); err != nil || strings.Contains(journal, "p1 function") || strings.Contains(journal, "p1 write") {
			t.Errorf("the write gave %v, and the target saw %q", err, journal)
		}
	})
}

func TestUnitAttentionOfASurvivingPathCountsWhenAFlushTakesIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dev := newDevice()
		dev.groups = []byte{0, 0}
		f, d, first := replaceable(t, dev)
		writes(t, d, 2)
		first.script(0x35, lunsChanged)
		first.set(func() { first.naa = 2 })
		dev.set(func() { dev.groups = []byte{0, 1} })
		time.Sleep(7 * time.Second)
		f.take()
		if writes(t, d, 2); strings.Contains(f.take(), "p1 write") {
			t.Error("the other volume got a write")
		}
	})
}

// busyDo starts a command on p that does not end by itself.
func busyDo(t *testing.T, d *disk, p *port, a answer) {
	const verify = 0x2f
	p.always(a, verify)
	go d.Do(t.Context(), &iscsi.Task{CDB: scsi.NewCDB([]byte{0: verify, 9: 0}, nil), Slow: true}) //nolint:errcheck // the test's end fails it
	synctest.Wait()
}

func TestCallersCommandOnASurvivingPathDoesNotHoldUpTheIO(t *testing.T) {
	for inDoubt, limit := range map[bool]time.Duration{false: time.Second, true: 20 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			f := newFabric(newDevice(), "1", "2")
			d := f.open(t, spreading)
			if inDoubt {
				stuckOn(d, f.ports[1])
			}
			busyDo(t, d, f.ports[0], answer{Status: scsi.StatusBusy})
			f.ports[1].setDown(true)
			synctest.Wait()
			start := time.Now()
			if writes(t, d, 1); time.Since(start) > limit {
				t.Errorf("with a write in doubt: %v; the next waited %v", inDoubt, time.Since(start))
			}
		})
	}
}

func TestCloseDoesNotWaitForACallersCommandOnASurvivingPath(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFabric(newDevice(), "1", "2")
		d := f.open(t, spreading)
		stuckOn(d, f.ports[1])
		busyDo(t, d, f.ports[0], unanswered)
		f.ports[1].setDown(true)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		start := time.Now()
		if _ = d.Close(ctx); time.Since(start) > 3*time.Second || d.Info().Fenced {
			t.Errorf("Close took %v; fenced: %v", time.Since(start), d.Info().Fenced)
		}
	})
}

func TestPowerOnThatAFencingLoginHearsOfCountsUnlessEverySessionGetsIt(t *testing.T) {
	for _, lost := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			f := newFabric(newDevice(), "1", "1")
			var greetings atomic.Int32
			greetings.Store(1000)
			f.greet = func() bool { return greetings.Add(-1) >= 0 }
			d := f.open(t, spreading)
			writes(t, d, 2)
			done := stuckOn(d, f.ports[0])
			if lost {
				greetings.Store(1)
			}
			f.ports[0].setDown(true)
			must(t, <-done)
			if err := d.flush(); (err != nil) != lost {
				t.Errorf("told only once: %v; the flush gave %v", lost, err)
			}
		})
	}
}
