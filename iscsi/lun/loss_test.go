package lun_test

import (
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/internal/testkit/iscsitest"
	"github.com/iserctl/iserctl/internal/testkit/nbdclient"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/lun"
	"github.com/iserctl/iserctl/iscsi/pdu"
	"github.com/iserctl/iserctl/iscsi/scsi"
	"github.com/iserctl/iserctl/nbd"
)

// join returns a client of the Disk.
func (d *disk) join() result {
	client := make(result, 1)
	d.Join(client)
	return client
}

// failedFlushes flushes twice as a client, and counts the failures.
func (d *disk) failedFlushes(client result) (n int) {
	for range 2 {
		d.Submit(&block.Request{Op: block.OpFlush, Owner: client})
		if d.Kick(); <-client != nil {
			n++
		}
	}
	return n
}

// losePower has a read find that the target was powered on.
func losePower(t *testing.T, d *disk, dev *device) {
	t.Helper()
	dev.script(0x88, poweredOn)
	_, err := d.read(0, 512)
	must(t, err)
}

func TestEachClientHearsOfALostCacheOnce(t *testing.T) {
	dev := newDevice()
	d := open(t, dev)
	writer, other, idle := d.join(), d.join(), d.join()
	must(t, d.write(0, ramp(512)))
	losePower(t, d, dev)
	if n := d.failedFlushes(other); n != 1 || !d.Info().WritesLost {
		t.Errorf("%d flushes of the first client failed, and WritesLost is %v", n, d.Info().WritesLost)
	}
	if n := d.failedFlushes(writer); n != 1 {
		t.Errorf("%d flushes of the writer failed", n)
	}
	d.Leave(idle, block.Departure{})
	if n := d.failedFlushes(d.join()); n != 0 || d.Info().WritesLost {
		t.Errorf("%d flushes of a later client failed, and WritesLost is %v", n, d.Info().WritesLost)
	}
}

func TestWriterThatComesBackStillHearsOfTheLoss(t *testing.T) {
	for _, leavesFirst := range []bool{false, true} {
		dev := newDevice()
		d := open(t, dev)
		writer, other := d.join(), d.join()
		must(t, d.write(0, ramp(512)))
		if leavesFirst {
			d.Leave(writer, block.Departure{Wrote: true})
		}
		losePower(t, d, dev)
		heard := []int{d.failedFlushes(other)}
		if !leavesFirst {
			d.Leave(writer, block.Departure{Wrote: true})
		}
		_ = d.flush() // nor does an owner that has not joined use it up
		if heard = append(heard, d.failedFlushes(d.join()), d.failedFlushes(d.join())); !slices.Equal(heard, []int{1, 1, 0}) {
			t.Errorf("leaves first %v: the other client, the writer and a third had %v failures", leavesFirst, heard)
		}
	}
}

func TestFlushWhoseClientHasGoneDoesNotUseUpTheLoss(t *testing.T) {
	dev := newDevice()
	d := open(t, dev)
	dir, err := os.MkdirTemp("", "lun") // the name of t.TempDir can be too long for a socket
	must(t, err)
	defer os.RemoveAll(dir)
	listener, err := net.Listen("unix", dir+"/nbd")
	must(t, err)
	server := nbd.NewServer(d.Disk)
	go func() { _ = server.Serve(listener) }()
	client, err := nbdclient.Dial(dir + "/nbd")
	must(t, err)
	_, err = client.WriteAt(ramp(512), 0)
	must(t, err)
	gone := make(chan struct{})
	dev.set(func() {
		dev.intercept = func(*request) (answer, bool) {
			client.Close()
			close(gone)
			dev.intercept = nil
			return poweredOn, true
		}
	})
	_ = client.Flush()
	<-gone
	if must(t, server.Shutdown(t.Context())); d.failedFlushes(d.join()) != 1 {
		t.Error("the client did not hear of it when it came back")
	}
}

func TestLossStaysInInfoWhileItsReportMayBeOnItsWay(t *testing.T) {
	for _, missed := range []bool{false, true} {
		dev := newDevice()
		d := open(t, dev)
		client := d.join()
		must(t, d.write(0, ramp(512)))
		losePower(t, d, dev)
		d.Submit(&block.Request{Op: block.OpFlush, Owner: client})
		if d.Kick(); <-client == nil || !d.Info().WritesLost {
			t.Error("a takeover now would let the same flush succeed")
		}
		if d.Leave(client, block.Departure{MissedFlush: missed}); d.Info().WritesLost != missed {
			t.Errorf("missed %v: WritesLost is %v", missed, !missed)
		}
	}
}

type ownerFunc func(error)

func (f ownerFunc) Complete(_ *block.Request, err error) { f(err) }
func (ownerFunc) BatchEnd()                              {}

func TestLoneFlushNeedsNoComparableOwner(t *testing.T) {
	d, done := open(t, newDevice()), make(result, 1)
	d.Submit(&block.Request{Op: block.OpFlush, Owner: ownerFunc(func(err error) { done <- err })})
	d.Kick()
	must(t, <-done)
}

func TestCloseReportsALossThatAWriterNeverHeardOf(t *testing.T) {
	dev := newDevice()
	d := open(t, dev)
	writer, other := d.join(), d.join()
	must(t, d.write(0, ramp(512)))
	losePower(t, d, dev)
	d.failedFlushes(other)
	if d.Leave(writer, block.Departure{Wrote: true}); d.Close(t.Context()) == nil {
		t.Error("Close() = nil")
	}
}

// greeter is a target that tells the sessions which tells picks, numbered from 1, of a power-on.
// It does so as FreeBSD's ctl.c does: to the first command that is neither INQUIRY nor REPORT LUNS.
type greeter struct {
	dev      *device
	tells    func(session int32) bool
	sessions atomic.Int32
	next     atomic.Pointer[func(*iscsitest.Conn) bool] // what to do in place of the next READ
}

func (g *greeter) serve(c *iscsitest.Conn) {
	pending := g.tells(g.sessions.Add(1))
	c.AcceptLogin()
	c.Run(func(r *request) bool {
		if op := r.CDB[0]; pending && op != 0x12 && op != 0xa0 {
			pending = false
			c.Respond(r, poweredOn)
			return true
		} else if op == 0x88 {
			if act := g.next.Swap(nil); act != nil && !(*act)(c) {
				return false
			}
		}
		return g.dev.respond(c, r)
	})
}

func (g *greeter) open(t *testing.T, options ...func(*lun.Config)) *disk {
	cfg := config(&iscsitest.Portal{Serve: g.serve})
	cfg.RecoveryTimeout = time.Minute
	for _, option := range options {
		option(&cfg)
	}
	d, err := tryOpen(t, cfg)
	must(t, err)
	return d
}

// after writes, has the target act, and returns the result of a flush on the next link.
func (g *greeter) after(t *testing.T, d *disk, act func(*iscsitest.Conn) bool) error {
	must(t, d.write(0, ramp(512)))
	g.next.Store(&act)
	_, err := d.read(0, 512)
	must(t, err)
	time.Sleep(10 * time.Second)
	return d.flush()
}

func hangUp(*iscsitest.Conn) bool { return false }
func everySession(int32) bool     { return true }

func TestFreeBSDsPowerOnAtLoginFailsNoFlush(t *testing.T) {
	for _, vendor := range []string{"FREEBSD", "TrueNAS", "FreeNAS"} {
		for _, queues := range []int{1, 3} {
			synctest.Test(t, func(t *testing.T) {
				g := &greeter{dev: newDevice(), tells: everySession}
				g.dev.vendor = vendor
				d := g.open(t, func(c *lun.Config) { c.Queues = queues })
				if err := g.after(t, d, hangUp); err != nil || int(g.sessions.Load()) != 2*queues {
					t.Errorf("%s: %v after %d logins", vendor, err, g.sessions.Load())
				}
				must(t, d.write(0, ramp(512)))
				cfg := config(&iscsitest.Portal{Serve: g.serve})
				cfg.Resume = new(d.Info())
				next, err := tryOpen(t, cfg)
				must(t, err)
				must(t, next.flush())
			})
		}
	}
}

func TestPowerOnAfterFreeBSDsFirstStillFailsTheFlush(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := &greeter{dev: newDevice(), tells: everySession}
		g.dev.vendor = "FREEBSD"
		d := g.open(t)
		g.dev.script(0x00, poweredOn) // the probe's second TEST UNIT READY
		if g.after(t, d, hangUp) == nil {
			t.Error("a second power-on in the probe failed no flush")
		}
		must(t, d.write(0, ramp(512)))
		if losePower(t, d, g.dev); d.flush() == nil {
			t.Error("a power-on under I/O failed no flush")
		}
	})
}

func TestAnotherVendorsPowerOnCountsUnlessEverySessionGetsIt(t *testing.T) {
	for _, tc := range []struct {
		name   string
		tells  func(int32) bool
		lost   []bool // after each hang-up
		logins int32
	}{
		{"every session", everySession, []bool{false, false}, 4},
		{"first contact, and then a power loss", func(n int32) bool { return n <= 2 }, []bool{true, false}, 4},
		{"one power loss after another", func(n int32) bool { return n > 1 }, []bool{true, true}, 3},
		{"every session but one", func(n int32) bool { return n != 4 }, []bool{false, false, true}, 5},
	} {
		synctest.Test(t, func(t *testing.T) {
			g := &greeter{dev: newDevice(), tells: tc.tells}
			d := g.open(t)
			for i, lost := range tc.lost {
				if err := g.after(t, d, hangUp); (err != nil) != lost {
					t.Errorf("%s: the flush after hang-up %d gave %v", tc.name, i+1, err)
				}
			}
			if got := g.sessions.Load(); got != tc.logins {
				t.Errorf("%s: %d logins, want %d", tc.name, got, tc.logins)
			}
		})
	}
}

func TestOldPowerOnThatANewQueueHearsOfIsNoLoss(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := &greeter{dev: newDevice(), tells: func(n int32) bool { return n > 2 }}
		was := g.open(t).Info()
		must(t, g.open(t, func(c *lun.Config) { c.Resume, c.Queues = &was, 3 }).flush())
	})
}

func TestPowerOnAfterACleanCloseIsNoLoss(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := &greeter{dev: newDevice(), tells: func(n int32) bool { return n == 2 }}
		d := g.open(t)
		must(t, d.write(0, ramp(512)))
		must(t, d.Close(t.Context()))
		must(t, g.open(t, func(c *lun.Config) { c.Resume = new(d.Info()) }).flush())
	})
}

func TestTakeoverOnFreeBSDNeverRecordsALoss(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := &greeter{dev: newDevice(), tells: everySession}
		g.dev.vendor = "FREEBSD"
		was := g.open(t).Info()
		g.open(t, func(c *lun.Config) {
			c.Resume, c.Changed = &was, func(info lun.Info) {
				if info.WritesLost {
					t.Error("a takeover that failed now would leave a loss in the record")
				}
			}
		})
	})
}

func TestEveryOrderlyLeaveFlushesFirst(t *testing.T) {
	async := func(event byte, data []byte) func(*iscsitest.Conn) bool {
		return func(c *iscsitest.Conn) bool {
			h := c.Header(pdu.OpAsync, pdu.NoTag)
			h[36] = event
			c.Send(h, data)
			return true
		}
	}
	changed := scsi.Sense{Key: 6, Code: 0x3f03}.Append(nil, false)
	for name, act := range map[string]func(*iscsitest.Conn) bool{
		"asked to log out":     async(pdu.AsyncLogout, nil),
		"asked to negotiate":   async(pdu.AsyncNegotiate, nil),
		"inquiry data changed": async(pdu.AsyncSCSI, append(be.AppendUint16(nil, uint16(len(changed))), changed...)),
	} {
		synctest.Test(t, func(t *testing.T) {
			// The target leaves in order to be switched off.
			g := &greeter{dev: newDevice(), tells: func(n int32) bool { return n > 1 }}
			d := g.open(t)
			if err := g.after(t, d, act); err != nil || d.Stats().Reconnects != 1 {
				t.Errorf("%s: %v after %d reconnects", name, err, d.Stats().Reconnects)
			}
		})
	}
}

func TestFlushOfAnotherVolumeVouchesForNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dev := newDevice()
		d := newFabric(dev, "1").open(t)
		must(t, d.write(0, ramp(512)))
		dev.set(func() { dev.naa = 2 })
		dev.script(0x88, answer{Sense: scsi.Sense{Key: 6, Code: 0x2800}})
		dev.commands()
		if _, err := d.read(0, 512); err == nil || slices.Contains(opcodes(dev.commands()), 0x35) {
			t.Errorf("the other volume was flushed, or read: %v", err)
		}
	})
}

func TestLossReachesChangedWhileEventsAreDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var (
			mu   sync.Mutex
			lost []bool
		)
		dev, stuck := newDevice(), make(chan struct{})
		cfg := config(&iscsitest.Portal{Serve: dev.serve})
		cfg.Events = func(lun.Event) { <-stuck }
		cfg.Changed = func(info lun.Info) {
			mu.Lock()
			defer mu.Unlock()
			lost = slices.Compact(append(lost, info.WritesLost))
		}
		opened, err := lun.Open(t.Context(), cfg)
		must(t, err)
		d := &disk{Disk: opened}
		for d.Stats().DroppedEvents == 0 {
			dev.script(0x88, badField)
			_, _ = d.read(0, 512)
		}
		must(t, d.write(0, ramp(512)))
		losePower(t, d, dev)
		synctest.Wait()
		_ = d.flush()
		synctest.Wait()
		if got := fmt.Sprint(lost); got != "[false true false]" {
			t.Errorf("WritesLost went %s", got)
		}
		close(stuck)
		must(t, d.Close(t.Context()))
	})
}

func TestLossIsKeptBeforeTheTargetSeesThatItWasHeard(t *testing.T) {
	deferred := answer{Sense: scsi.Sense{Key: 3, Code: 0x0c00, Deferred: true}}
	for _, loss := range []answer{poweredOn, deferred} {
		synctest.Test(t, func(t *testing.T) {
			var kept atomic.Bool
			dev := newDevice()
			f := newFabric(dev, "1")
			d := f.open(t, func(c *lun.Config) {
				c.Changed = func(info lun.Info) {
					time.Sleep(time.Millisecond)
					kept.Store(info.WritesLost)
				}
			})
			must(t, d.write(0, ramp(512)))
			told := false
			dev.set(func() {
				dev.intercept = func(r *request) (answer, bool) {
					if told && !kept.Load() {
						t.Errorf("command %#x came first", r.CDB[0])
					}
					first := !told && r.CDB[0] == 0x00
					told = told || first
					return loss, first
				}
			})
			f.ports[0].setDown(false)
			if time.Sleep(time.Second); !kept.Load() {
				t.Error("the loss was not kept")
			}
		})
	}
}

// tgt answers a failed fsync with a medium error, and LIO with 02/08/00. Their next one succeeds.
func TestFailedFlushOfADirtyCacheIsALossForEachClient(t *testing.T) {
	for _, tc := range []struct {
		sense       scsi.Sense
		dirty, lost bool
	}{
		{scsi.Sense{Key: scsi.KeyMediumError, Code: 0x1100}, true, true},
		{scsi.Sense{Key: scsi.KeyHardwareError, Code: 0x4400}, true, true},
		{scsi.Sense{Key: 2, Code: 0x0800}, true, true},
		{scsi.Sense{Key: scsi.KeyMediumError, Code: 0x1100}, false, false},
		{scsi.Sense{Key: scsi.KeyDataProtect, Code: 0x2707}, true, false},
	} {
		for _, raw := range []bool{false, true} {
			dev := newDevice()
			d := open(t, dev)
			first, second := d.join(), d.join()
			if tc.dirty {
				must(t, d.write(0, ramp(512)))
			}
			dev.script(0x35, answer{Sense: tc.sense})
			if raw {
				_ = d.Do(t.Context(), &iscsi.Task{CDB: scsi.SynchronizeCache()})
			} else {
				d.Submit(&block.Request{Op: block.OpFlush, Owner: first})
				d.Kick()
				if err := <-first; errors.Is(err, block.ErrWritesLost) != tc.lost || d.failedFlushes(first) != 0 {
					t.Errorf("%+v: the flush gave %v, or the next one failed too", tc, err)
				}
			}
			if n := d.failedFlushes(second); (n == 1) != tc.lost {
				t.Errorf("%+v, raw %v: %d flushes of another client failed", tc, raw, n)
			}
		}
	}
}
