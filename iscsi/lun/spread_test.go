package lun_test

import (
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/lun"
	"github.com/iserctl/iserctl/iscsi/scsi"
)

func spreading(c *lun.Config) { c.Spread = true }

// counted counts the commands with an opcode that reach each port.
func (f *fabric) counted(opcode byte) []atomic.Int64 {
	counts := make([]atomic.Int64, len(f.ports))
	for i, p := range f.ports {
		p.setIntercept(func(r *request) (answer, bool) {
			if r.CDB[0] == opcode {
				counts[i].Add(1)
			}
			return answer{}, false
		})
	}
	return counts
}

func wantCounts(t *testing.T, counts []atomic.Int64, want ...int64) {
	t.Helper()
	for i := range counts {
		if got := counts[i].Swap(0); got != want[i] {
			t.Errorf("port %d got %d commands, want %d", i+1, got, want[i])
		}
	}
}

// stuckOn starts a write that p never answers.
func stuckOn(d *disk, p *port) result {
	p.always(unanswered, 0x8a)
	for {
		done := d.start(block.Request{Op: block.OpWrite, Buf: ramp(512)})
		if synctest.Wait(); len(done) == 0 {
			p.setIntercept(nil)
			p.fabric.take()
			return done
		}
	}
}

func writes(t *testing.T, d *disk, n int) {
	t.Helper()
	for range n {
		must(t, d.write(0, ramp(512)))
	}
}

func TestSpreadUsesEveryOptimizedPathAndElseEveryOtherThatWorks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dev := newDevice()
		dev.groups = []byte{1, 0, 0, 1}
		f := newFabric(dev, "1", "2", "3", "4")
		d := f.open(t, spreading)
		wantPaths(t, d, "ready active active ready")
		counts := f.counted(0x8a)
		writes(t, d, 10)
		wantCounts(t, counts, 0, 5, 5, 0)

		dev.set(func() { dev.groups = []byte{1, 2, 2, 1} })
		writes(t, d, 1)
		time.Sleep(10 * time.Second)
		wantPaths(t, d, "active standby standby active")
		counts = f.counted(0x8a)
		writes(t, d, 10)
		wantCounts(t, counts, 5, 0, 0, 5)
	})
}

func TestSpreadGivesEachPathItsOwnISIDsFromTheStart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFabric(newDevice(), "1", "1")
		cfg := f.config()
		cfg.Spread, cfg.Queues = true, 2
		d, err := tryOpen(t, cfg)
		must(t, err)
		wantPaths(t, d, "active active")
		f.want(t, "p1 login 0, p1 read, p1 login 1, p2 login 16, p2 login 17")
		if n := d.Stats().Reconnects; n != 0 {
			t.Errorf("%d reconnects", n)
		}
	})
}

func TestSpreadSendsLittleDownAPathThatFallsBehind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFabric(newDevice(), "1", "1")
		d := f.open(t, spreading)
		stuckOn(d, f.ports[0])
		counts := f.counted(0x8a)
		writes(t, d, 10)
		wantCounts(t, counts, 0, 10)
	})
}

func TestSpreadFlushesOnEveryPath(t *testing.T) {
	for name, flush := range map[string]func(*disk) error{
		"request": (*disk).flush,
		"command": func(d *disk) error { return d.Do(t.Context(), &iscsi.Task{CDB: scsi.SynchronizeCache()}) },
	} {
		synctest.Test(t, func(t *testing.T) {
			f := newFabric(newDevice(), "1", "2", "3")
			d := f.open(t, spreading, func(c *lun.Config) { c.Queues = 2 })
			writes(t, d, 3)
			counts := f.counted(0x35)
			must(t, flush(d))
			wantCounts(t, counts, 1, 1, 1)

			writes(t, d, 3)
			f.ports[2].always(badField, 0x35)
			if flush(d) == nil {
				t.Errorf("%s: it succeeded although one path failed", name)
			}
			if _ = d.Close(t.Context()); d.Info().Flushed {
				t.Errorf("%s: the writes count as flushed", name)
			}
		})
	}
}

func TestSpreadFencesAWriteInDoubtBeforeAnotherPathGetsIt(t *testing.T) {
	for _, c := range []struct {
		name, group string
		staysDown   bool
		want        string
	}{
		{"same portal group", "1", true, "p2 login 0, p2 logout, p2 write"},
		{"other group, path back", "2", false, "p1 login 0, p1 logout, p2 write"},
		{"other group, path down", "2", true, "p2 function 5, p2 write"},
	} {
		t.Run(c.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := newFabric(newDevice(), "1", c.group)
				d := f.open(t, spreading)
				done := stuckOn(d, f.ports[0])
				f.ports[0].setDown(c.staysDown)
				within(t, time.Second, done)
				f.want(t, c.want)
				f.ports[0].setDown(false)
				time.Sleep(10 * time.Second)
				wantPaths(t, d, "active active")
				f.want(t, "p1 login 0")
			})
		})
	}
}

func TestSpreadGoesOnWithoutALoginOrAFenceIfNoWriteIsInDoubt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFabric(newDevice(), "1", "2")
		d := f.open(t, spreading, func(c *lun.Config) { c.RecoveryTimeout = 0 })
		f.ports[0].setDown(true)
		wantPaths(t, d, "down active")
		writes(t, d, 2)
		f.want(t, "p2 write")
	})
}

func TestSpreadWaitsForTheOtherPathsCommandsBeforeAReset(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFabric(newDevice(), "1", "2")
		d := f.open(t, spreading)
		first, second := stuckOn(d, f.ports[0]), stuckOn(d, f.ports[1])
		f.ports[0].setDown(true)
		time.Sleep(3 * time.Second)
		f.want(t, "")
		f.ports[1].setDown(false) // so both are in doubt
		must(t, errors.Join(<-first, <-second))
		if journal := f.take(); !strings.HasSuffix(journal, "p2 function 5, p2 write") {
			t.Errorf("the target saw %q", journal)
		}
	})
}

func TestSpreadLeavesAPathThatNowLeadsToAnotherVolume(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		other := newDevice()
		f := newFabric(newDevice(), "1", "2")
		f.ports[1].dev = other
		d := f.open(t, spreading)
		other.set(func() { other.naa = 2 })
		other.script(0x8a, answer{Sense: scsi.Sense{Key: 6, Code: 0x3f0e}})
		writes(t, d, 4)
		time.Sleep(2 * time.Minute)
		writes(t, d, 4)
		wantPaths(t, d, "active foreign")
		other.set(func() {
			if len(other.stored) > 0 {
				t.Error("the other volume got a write")
			}
		})
	})
}

func TestPathInUseIsLeftIfOnlyItsWatcherFindsAnotherVolume(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		other := newDevice()
		f := newFabric(newDevice(), "1", "2")
		f.ports[1].dev = other
		d := f.open(t, spreading)
		f.ports[1].always(answer{Sense: scsi.Sense{Key: 5, Code: 0x2500}}, 0x00)
		time.Sleep(7 * time.Second) // the watcher has ended its session
		other.set(func() { other.naa = 2 })
		f.ports[1].setIntercept(nil)
		time.Sleep(10 * time.Second)
		wantPaths(t, d, "active foreign")
	})
}

func TestSpreadTakesAPowerOnForALossOnlyIfThatPathLeftWritesUnflushed(t *testing.T) {
	for _, flushed := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			f := newFabric(newDevice(), "1", "2")
			var untold atomic.Bool
			f.greet = func() bool { return untold.Swap(false) }
			d := f.open(t, spreading)
			writes(t, d, 2)
			f.ports[1].setDown(true)
			if synctest.Wait(); flushed {
				must(t, d.flush())
			}
			writes(t, d, 2)
			untold.Store(true)
			f.ports[1].setDown(false)
			time.Sleep(10 * time.Second)
			wantPaths(t, d, "active active")
			if err := d.flush(); errors.Is(err, block.ErrWritesLost) == flushed || untold.Load() {
				t.Errorf("flushed before: %v; the flush gave %v", flushed, err)
			}
		})
	}
}

func TestTakeoverEndsTheSessionsOfEveryPathOfASpreadDisk(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFabric(newDevice(), "1", "2")
		cfg := f.config()
		cfg.Resume = new(f.open(t, spreading).Info())
		_, err := tryOpen(t, cfg)
		must(t, err)
		f.want(t, "p1 login 0, p1 login 16, p1 logout, p2 login 16, p2 logout")
	})
}

func TestSpreadDiskThatStoppedRecoveryEndsWithAnyOfItsPaths(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFabric(newDevice(), "1", "2")
		d := f.open(t, spreading)
		must(t, d.StopRecovery())
		f.ports[1].setDown(false)
		synctest.Wait()
		if err := d.write(0, ramp(512)); !errors.Is(err, block.ErrTransport) {
			t.Errorf("the write gave %v", err)
		}
	})
}

func TestSessionsOfSpreadPathsOverlapThoseWithTheirISIDs(t *testing.T) {
	spread := lun.Sessions{ISID: [6]byte{0x80}, Queues: 2, Paths: 2}
	for last, want := range map[byte]bool{1: true, 2: false, 17: true, 18: false, 32: false} {
		if got := spread.Overlaps(lun.Sessions{ISID: [6]byte{0: 0x80, 5: last}, Queues: 1}); got != want {
			t.Errorf("an ISID that ends in %d: %v", last, got)
		}
	}
}

func TestPathKeepsItsAccessStateWhileTheTargetIsTooBusyToTellIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dev := newDevice()
		dev.groups = []byte{1, 0}
		f := newFabric(dev, "1", "2")
		d := f.open(t)
		time.Sleep(2 * time.Second)
		wantPaths(t, d, "ready active")
		f.ports[0].always(answer{Status: scsi.StatusBusy}, 0xa3)
		time.Sleep(20 * time.Second)
		wantPaths(t, d, "ready active")
	})
}
