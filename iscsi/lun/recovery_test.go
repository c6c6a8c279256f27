package lun_test

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/internal/testkit/iscsitest"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/lun"
	"github.com/iserctl/iserctl/iscsi/pdu"
	"github.com/iserctl/iserctl/iscsi/scsi"
	"github.com/iserctl/iserctl/pi"
)

// stuckWrite starts a write that the target takes and does not answer.
func stuckWrite(d *disk, dev *device) result {
	dev.script(0x8a, unanswered)
	done := d.start(block.Request{Op: block.OpWrite, Buf: ramp(512)})
	synctest.Wait()
	return done
}

// within waits for a request, which must succeed in time.
func within(t *testing.T, limit time.Duration, done result) {
	t.Helper()
	start := time.Now()
	if err := <-done; err != nil || time.Since(start) > limit {
		t.Errorf("after %v, error %v", time.Since(start), err)
	}
}

func (d *disk) sawEvent(kind lun.EventKind, text string) bool {
	for synctest.Wait(); len(d.events) > 0; {
		if e := <-d.events; e.Kind == kind && strings.Contains(fmt.Sprint(e.Err), text) {
			return true
		}
	}
	return false
}

func wantPaths(t *testing.T, d *disk, want string) {
	t.Helper()
	synctest.Wait()
	var states []string
	for _, p := range d.Paths() {
		states = append(states, p.State.String())
	}
	if got := strings.Join(states, " "); got != want {
		t.Errorf("the paths are %q, want %q", got, want)
	}
}

func TestWriteIsSentAgainAfterALoginWithTheSameISID(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dev := newDevice()
		f := newFabric(dev, "1")
		d := f.open(t)
		done := stuckWrite(d, dev)
		f.ports[0].setDown(true)
		time.Sleep(time.Minute)
		if len(done) > 0 || d.State() != lun.Recovering {
			t.Fatalf("the state is %v", d.State())
		}
		wantPaths(t, d, "down")
		f.ports[0].setDown(false)
		within(t, 500*time.Millisecond, done)
		f.want(t, "p1 write, p1 login 0, p1 write")
		if got := d.Stats().Reconnects; got != 1 || !bytes.Equal(dev.block(0)[:512], ramp(512)) {
			t.Errorf("%d reconnects", got)
		}
	})
}

func TestIOFailsAfterTheRecoveryTimeoutAndComesBackByItself(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dev := newDevice()
		f := newFabric(dev, "1")
		d := f.open(t)
		done := stuckWrite(d, dev)
		f.ports[0].setDown(true)
		start := time.Now()
		if err := <-done; err == nil || time.Since(start) != 2*time.Minute {
			t.Errorf("after %v, error %v", time.Since(start), err)
		}
		if d.flush() == nil || d.State() != lun.Failed || !d.sawEvent(lun.EventGaveUp, "hung up") {
			t.Errorf("the state is %v", d.State())
		}
		time.Sleep(time.Hour)
		if len(d.events) > 61 {
			t.Errorf("an hour of tries made %d events", len(d.events))
		}
		f.ports[0].setDown(false)
		time.Sleep(time.Second)
		must(t, d.flush())
	})
}

func TestDifferentVolumeGetsNoIO(t *testing.T) {
	for why, change := range map[string]func(*device){
		"naa.5000000000000002": func(d *device) { d.naa = 2 },
		"blocks have 4096":     func(d *device) { d.blockSize = 4096 },
		"it has 512 bytes":     func(d *device) { d.blocks = 1 },
		"PI type is 0, not 1":  func(d *device) { d.piType = pi.None },
		"carry only 8 blocks":  func(d *device) { d.maxBlocks = 8 },
		"the FUA bit":          func(d *device) { d.modeByte = 0 },
	} {
		synctest.Test(t, func(t *testing.T) {
			dev, other := newDevice(), newDevice()
			change(other)
			f := newFabric(dev, "1")
			d := f.open(t)
			done := stuckWrite(d, dev)
			f.take()
			p := f.ports[0]
			p.set(func() { p.dev, p.group = other, "2" })
			if <-done == nil || !d.sawEvent(lun.EventReconnectFailed, why) {
				t.Errorf("%s: the write went on, or no event says why not", why)
			}
			if journal := f.take(); strings.Contains(journal, "write") || strings.Contains(journal, "function") {
				t.Errorf("%s: the other volume saw %q", why, journal)
			}
		})
	}
}

func TestAttentionThatTheMediumChangedStopsIOUntilTheLUNIsProbed(t *testing.T) {
	for _, code := range []scsi.Code{0x2800, 0x3f03} {
		synctest.Test(t, func(t *testing.T) {
			dev := newDevice()
			f := newFabric(dev, "1")
			d := f.open(t, func(c *lun.Config) { c.RecoveryTimeout = 0 })
			changed := answer{Sense: scsi.Sense{Key: 6, Code: code}}
			dev.script(0x8a, changed)
			must(t, d.write(0, ramp(512)))
			f.want(t, "p1 write, p1 logout, p1 login 0, p1 write")

			dev.set(func() { dev.naa = 2 })
			dev.script(0x8a, changed)
			if d.write(512, ramp(512)) == nil || dev.stored[1] != nil {
				t.Error("the other volume was written to")
			}
		})
	}
}

func TestPowerOnSeenByTheNewLoginFailsTheNextFlush(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dev := newDevice()
		f := newFabric(dev, "1")
		d := f.open(t)
		must(t, d.write(0, ramp(512)))
		dev.script(0x00, poweredOn)
		f.ports[0].setDown(false)
		if d.flush() == nil {
			t.Error("the flush succeeded")
		}
	})
}

func TestCommandThatEndsEveryConnectionFailsInTheEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dev := newDevice()
		cfg := config(&iscsitest.Portal{Serve: func(c *iscsitest.Conn) {
			time.Sleep(time.Second)
			c.AcceptLogin()
			c.Run(func(r *request) bool { return r.CDB[0] != 0x8a && dev.respond(c, r) })
		}})
		cfg.RecoveryTimeout = time.Minute
		d, err := tryOpen(t, cfg)
		must(t, err)
		if err := d.write(0, ramp(512)); !errors.Is(err, iscsitest.ErrHungUp) {
			t.Errorf("write error = %v", err)
		}
		must(t, d.flush())
	})
}

func TestLogoutAtTheTargetsRequestFailsNoIO(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dev, asked := newDevice(), false
		d, err := tryOpen(t, config(&iscsitest.Portal{Serve: func(c *iscsitest.Conn) {
			time.Sleep(time.Second)
			c.AcceptLogin()
			c.Run(func(r *request) bool {
				if r.CDB[0] == 0x8a && !asked {
					asked = true
					h := c.Header(pdu.OpAsync, pdu.NoTag)
					h[36] = pdu.AsyncLogout
					c.Send(h, nil)
					synctest.Wait()
				}
				return dev.respond(c, r)
			})
		}}))
		must(t, err)
		for range 2 {
			must(t, d.write(0, ramp(512)))
		}
		if got := d.Stats().Reconnects; got != 1 {
			t.Errorf("%d reconnects", got)
		}
	})
}

func TestQueuesHaveTheirOwnISIDsAndRecoverTogether(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dev := newDevice()
		f := newFabric(dev, "1")
		d := f.open(t, func(c *lun.Config) { c.Queues = 3 })
		dev.script(0x8a, unanswered)
		done := make(result, 64)
		for i := range cap(done) {
			d.Submit(&block.Request{Op: block.OpWrite, Off: int64(i) * 512, Size: 512, Buf: ramp(512), Owner: done})
		}
		d.Kick()
		synctest.Wait()
		f.ports[0].setDown(false)
		for range cap(done) {
			must(t, <-done)
		}
		f.want(t, "p1 write, p1 login 0, p1 login 1, p1 login 2, p1 write")
		if got := d.Stats().Writes; got != 64 {
			t.Errorf("%d writes are counted", got)
		}
	})
}

func TestResumeChecksTheVolumeAndAssumesTheWorst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dev := newDevice()
		f := newFabric(dev, "1")
		was := f.open(t).Info()
		cfg := f.config()
		cfg.Resume = &was

		f.ports[0].group = "2"
		dev.script(0x00, poweredOn)
		d, err := tryOpen(t, cfg)
		must(t, err)
		f.want(t, "p1 login 0, p1 function 5")
		if d.flush() == nil {
			t.Error("a flush vouched for writes that the target may have lost")
		}

		was.WritesLost = true
		d, err = tryOpen(t, cfg)
		if must(t, err); !d.Info().WritesLost || d.flush() == nil || d.Info().WritesLost {
			t.Error("a loss from before the takeover was not reported, once")
		}

		dev.set(func() { dev.naa = 2 })
		if _, err := tryOpen(t, cfg); !errors.Is(err, lun.ErrDifferentLUN) {
			t.Errorf("Open() error = %v", err)
		}
	})
}

func TestDoWaitsThroughARecoveryButNeverRepeatsAWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dev := newDevice()
		f := newFabric(dev, "1")
		d := f.open(t)
		for _, write := range []bool{false, true} {
			dev.script(0x00, unanswered)
			done := make(result, 1)
			go func() {
				done <- d.Do(t.Context(), &iscsi.Task{CDB: scsi.TestUnitReady(), Transfer: iscsi.Transfer{Write: write}})
			}()
			synctest.Wait()
			f.ports[0].setDown(false)
			if err := <-done; (err != nil) != write {
				t.Errorf("write %v: Do() = %v", write, err)
			}
		}
	})
}

func TestAttentionHoldsIOUntilTheVolumeIsConfirmed(t *testing.T) {
	for _, code := range []scsi.Code{0x3f0e, 0x2a09, 0x2900} {
		synctest.Test(t, func(t *testing.T) {
			dev := newDevice()
			f := newFabric(dev, "1")
			d := f.open(t)
			news := answer{Sense: scsi.Sense{Key: 6, Code: code}}
			dev.script(0x8a, news)
			must(t, d.write(0, ramp(512)))
			f.want(t, "p1 write") // and no new login

			dev.set(func() { dev.naa = 2 })
			dev.script(0x8a, news)
			done := make(result, 2)
			d.Submit(&block.Request{Op: block.OpWrite, Off: 512, Size: 512, Buf: ramp(512), Owner: done})
			d.Submit(&block.Request{Op: block.OpRead, Size: 512, Buf: ramp(512), Owner: done})
			d.Kick()
			if first, second := <-done, <-done; first == nil || second == nil || dev.stored[1] != nil {
				t.Errorf("after sense %04x, the other volume served a request", code)
			}
		})
	}
}

func TestWriteThatSpansAPowerOnStartsOver(t *testing.T) {
	dev := newDevice()
	d := open(t, dev)
	var parts []uint64
	dev.set(func() {
		dev.intercept = func(r *request) (answer, bool) {
			if r.CDB[0] == 0x8a {
				parts = append(parts, be.Uint64(r.CDB[2:]))
			}
			return poweredOn, r.CDB[0] == 0x8a && len(parts) == 2
		}
	})
	must(t, d.write(0, ramp(1<<20)))
	if fmt.Sprint(parts) != "[0 1024 1024 0 1024]" {
		t.Errorf("wrote at %v", parts)
	}
}

func TestWriteCacheThatIsTurnedOnLaterIsTracked(t *testing.T) {
	dev := newDevice()
	dev.script(0x1a, answer{Data: append([]byte{23, 0, 0x10, 0, 0x08, 18}, make([]byte, 18)...)})
	d := open(t, dev)
	if d.Info().WriteCache {
		t.Fatal("the cache is on already")
	}
	dev.script(0x8a, answer{Sense: scsi.Sense{Key: 6, Code: 0x2a01}})
	must(t, d.write(0, ramp(512)))
	if dev.script(0x35, poweredOn); d.flush() == nil {
		t.Error("the flush succeeded")
	}
}

func TestLinksThatServeNothingAreSpacedOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dev := newDevice()
		d := newFabric(dev, "1").open(t, func(c *lun.Config) { c.RecoveryTimeout = 10 * time.Second })
		dev.set(func() {
			dev.intercept = func(r *request) (answer, bool) {
				return answer{Sense: scsi.Sense{Key: 2, Code: 0x040b}}, r.CDB[0] == 0x8a
			}
		})
		if err := d.write(0, ramp(512)); err == nil || d.Stats().Reconnects > 40 {
			t.Errorf("error %v after %d logins", err, d.Stats().Reconnects)
		}
	})
}
