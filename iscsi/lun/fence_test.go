package lun_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/iserctl/iserctl/internal/testkit/iscsitest"
	"github.com/iserctl/iserctl/iscsi/lun"
	"github.com/iserctl/iserctl/iscsi/pdu"
	"github.com/iserctl/iserctl/iscsi/scsi"
)

// logins returns the journal without its logouts, which overlap them.
func (f *fabric) logins() string {
	return strings.NewReplacer(", p1 logout", "", ", p2 logout", "", "p1 logout, ", "", "p2 logout, ", "").Replace(f.take())
}

func TestResumeEndsTheSessionsOfQueuesThatItLacks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFabric(newDevice(), "1")
		cfg := f.config()
		cfg.Resume = new(f.open(t, func(c *lun.Config) { c.Queues = 4 }).Info())
		cfg.Queues = 2
		d, err := tryOpen(t, cfg)
		must(t, err)
		must(t, d.write(0, ramp(512)))
		if got, want := f.logins(), "p1 login 0, p1 login 1, p1 login 2, p1 login 3, p1 write"; got != want {
			t.Errorf("the target saw %q, want %q", got, want)
		}
	})
}

func TestFenceLogsInOnEachPortalAndResetsOnlyIfOneIsDown(t *testing.T) {
	for _, tc := range []struct {
		group string
		down  bool
		want  string
	}{
		{"1", false, "p1 login 1, p2 login 1"},
		{"2", false, "p1 login 1, p2 login 0, p2 login 1"},
		{"2", true, "p1 login 1, p1 function 5"},
	} {
		synctest.Test(t, func(t *testing.T) {
			f := newFabric(newDevice(), "1", tc.group)
			paths := f.config().Paths
			d := f.open(t, func(c *lun.Config) { c.Paths = paths[:1] })
			f.ports[1].setDown(tc.down)
			old := d.Info().Sessions
			old.Queues = 2
			must(t, d.Fence(t.Context(), lun.Earlier{Sessions: old, Paths: paths}))
			if got := f.logins(); got != tc.want || d.sawEvent(lun.EventFencedByReset, "refused") != tc.down {
				t.Errorf("the target saw %q, want %q", got, tc.want)
			}
		})
	}
}

func TestFenceUsesTheOldNameAndResetsIfThatIsRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dev, resets := newDevice(), make(chan struct{}, 1)
		d, err := tryOpen(t, config(&iscsitest.Portal{Serve: func(c *iscsitest.Conn) {
			first := c.Next()
			if name, _ := first.Text().Get("InitiatorName"); name == "iqn.2026-01.test:old" {
				c.AnswerLogin(first, pdu.Login{Status: pdu.LoginForbidden}, nil)
				return
			}
			c.AnswerLogin(first, pdu.Login{Transit: true}, nil)
			c.AnswerLogin(c.Next(), pdu.Login{Transit: true}, nil)
			for r := c.Next(); r != nil; r = c.Next() {
				if r.Opcode() == pdu.OpCommand {
					dev.respond(c, r)
					continue
				} else if r.Opcode() == pdu.OpTaskManagement {
					resets <- struct{}{}
				}
				c.Acknowledge(r)
			}
		}}))
		must(t, err)
		old := d.Info().Sessions
		old.InitiatorName = "iqn.2026-01.test:old"
		if must(t, d.Fence(t.Context(), lun.Earlier{Sessions: old})); len(resets) != 1 {
			t.Error("the LUN was not reset")
		}
	})
}

// FreeBSD's ctld answers the login, and only then has the kernel end the old session.
func TestFenceWaitsForATargetThatEndsTheOldSessionAfterTheLogin(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dev, start := newDevice(), time.Now()
		d, err := tryOpen(t, config(&iscsitest.Portal{Serve: func(c *iscsitest.Conn) {
			if c.AcceptLogin(); c.ISID[5] == 1 {
				select {
				case <-time.After(5 * time.Second):
				case <-c.Closed():
				}
			}
			c.Run(func(r *request) bool { return dev.respond(c, r) })
		}}))
		must(t, err)
		old := d.Info().Sessions
		old.Queues = 2
		if must(t, d.Fence(t.Context(), lun.Earlier{Sessions: old})); time.Since(start) < 5*time.Second {
			t.Errorf("the fence took only %v", time.Since(start))
		}
		time.Sleep(time.Minute)
	})
}

func TestSilentPortalsDoNotUseUpATakeoversTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFabric(newDevice(), "1")
		cfg := f.config()
		cfg.Resume = new(f.open(t).Info())
		for i := range lun.MaxPaths - 1 {
			cfg.Paths = append(cfg.Paths, &iscsitest.Portal{Name: fmt.Sprint("silent", i), Serve: func(c *iscsitest.Conn) { <-c.Closed() }})
		}
		_, err := tryOpen(t, cfg)
		must(t, err)
		f.want(t, "p1 login 0, p1 function 5")
	})
}

// reinstating is a portal at which a login ends the session with its ISID (RFC 7143, 6.3.5).
func reinstating(dev *device) *iscsitest.Portal {
	var mu sync.Mutex
	live := map[[6]byte]chan struct{}{}
	return &iscsitest.Portal{Serve: func(c *iscsitest.Conn) {
		time.Sleep(10 * time.Millisecond)
		ended := make(chan struct{})
		if c.HangUp = ended; !c.AcceptLogin() {
			return
		}
		mu.Lock()
		if old := live[c.ISID]; old != nil {
			close(old)
		}
		live[c.ISID] = ended
		mu.Unlock()
		c.Run(func(r *request) bool { return dev.respond(c, r) })
	}}
}

func TestDisksWithTheZeroISIDLeaveEachOtherAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg := config(reinstating(newDevice()))
		cfg.Session.ISID = [6]byte{}
		first, err := tryOpen(t, cfg)
		must(t, err)
		second, err := tryOpen(t, cfg)
		must(t, err)
		if time.Sleep(time.Minute); first.Stats().Reconnects+second.Stats().Reconnects > 0 {
			t.Error("one replaced the other's session")
		}

		must(t, first.Close(t.Context()))
		cfg.Resume = new(first.Info())
		next, err := tryOpen(t, cfg)
		if must(t, err); next.Info().Sessions != cfg.Resume.Sessions {
			t.Errorf("a takeover has the sessions %v, not %v", next.Info().Sessions, cfg.Resume.Sessions)
		}
	})
}

func TestDisksWithOneISIDAreToldWhyTheirSessionsEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg := config(reinstating(newDevice()))
		var disks [2]*disk
		for i := range disks {
			var err error
			disks[i], err = tryOpen(t, cfg)
			must(t, err)
		}
		time.Sleep(5 * time.Second)
		for _, d := range disks {
			if !d.sawEvent(lun.EventSessionContested, "ISID 800000000000") || d.sawEvent(lun.EventSessionContested, "") {
				t.Error("the cause was not reported, once")
			}
		}
	})
}

func TestLostConnectionsThatLieApartBlameNoOtherInitiator(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFabric(newDevice(), "1")
		d := f.open(t)
		for range 10 {
			f.ports[0].setDown(false)
			time.Sleep(3 * time.Second)
		}
		if d.sawEvent(lun.EventSessionContested, "") {
			t.Error("another initiator was blamed")
		}
	})
}

// answerOrdered gives every ORDERED command one answer.
func (d *device) answerOrdered(a answer) {
	d.set(func() {
		d.intercept = func(r *request) (answer, bool) { return a, r.Flags()&0x07 == pdu.FlagOrdered }
	})
}

func TestFenceHoldsOnlyOnceTheOrderedCommandIsSettled(t *testing.T) {
	for name, tc := range map[string]struct {
		answer answer
		holds  bool
	}{
		"good":                 {answer{}, true},
		"no such attribute":    {badField, true},
		"reservation conflict": {answer{Status: scsi.StatusReservationConflict}, true},
		"busy":                 {answer{Status: scsi.StatusBusy}, false},
		"task set full":        {answer{Status: scsi.StatusTaskSetFull}, false},
		"task aborted":         {answer{Status: scsi.StatusTaskAborted}, false},
		"aborted command":      {answer{Sense: scsi.Sense{Key: scsi.KeyAbortedCommand}}, false},
		"becoming ready":       {notYet, false},
		"no answer":            {unanswered, false},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				dev := newDevice()
				f := newFabric(dev, "1")
				d := f.open(t)
				dev.answerOrdered(tc.answer)
				cfg := f.config()
				cfg.Resume = new(d.Info())
				if _, err := tryOpen(t, cfg); (err == nil) != tc.holds {
					t.Errorf("Open with Resume: %v", err)
				}
				ctx, cancel := context.WithTimeout(t.Context(), 15*time.Second)
				defer cancel()
				if err := d.Fence(ctx, lun.Earlier{Sessions: d.Info().Sessions}); (err == nil) != tc.holds {
					t.Errorf("Fence: %v", err)
				}
			})
		})
	}
}

func TestRecoverySendsNoWriteWhileTheOrderedCommandIsPutOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dev := newDevice()
		f := newFabric(dev, "1")
		d := f.open(t)
		dev.script(0x8a, unanswered)
		written := make(chan error, 1)
		go func() { written <- d.write(0, ramp(512)) }()
		synctest.Wait()
		f.take()
		dev.answerOrdered(answer{Status: scsi.StatusBusy})
		f.ports[0].set(func() {})
		time.Sleep(time.Minute)
		if saw := f.take(); strings.Contains(saw, "write") {
			t.Errorf("the target saw %q", saw)
		}
		dev.answerOrdered(answer{})
		must(t, <-written)
	})
}

func TestTakeoverRepeatsTheOrderedCommandOnlyAfterEndingMoreSessions(t *testing.T) {
	for _, tc := range []struct {
		oldQueues int
		oldGroup  string
		want      string
	}{
		{1, "1", "p1 login 0, ordered 1"},
		{2, "1", "p1 login 0, ordered 1, p1 login 1, ordered 2"},
		{1, "2", "p1 login 0, p1 function 5, ordered 1"},
	} {
		synctest.Test(t, func(t *testing.T) {
			dev, ordered := newDevice(), 0
			f := newFabric(dev, "1")
			cfg := f.config()
			cfg.Resume = new(f.open(t, func(c *lun.Config) { c.Queues = tc.oldQueues }).Info())
			cfg.Resume.PortalGroup = tc.oldGroup
			dev.set(func() {
				dev.intercept = func(r *request) (answer, bool) {
					if r.Flags()&0x07 == pdu.FlagOrdered {
						ordered++
						f.note("ordered %d", ordered)
					}
					return answer{}, false
				}
			})
			_, err := tryOpen(t, cfg)
			must(t, err)
			if got := f.logins(); got != tc.want {
				t.Errorf("the target saw %q, want %q", got, tc.want)
			}
		})
	}
}
