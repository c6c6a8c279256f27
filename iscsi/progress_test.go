package iscsi_test

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/iserctl/iserctl/internal/testkit/iscsitest"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/pdu"
	"github.com/iserctl/iserctl/iscsi/scsi"
)

// queued returns a session without pings, and the n commands that it has sent.
func queued(t *testing.T, n int) (*iscsi.Session, *iscsitest.Conn, []*iscsitest.Request) {
	cfg := names
	cfg.NoPing = true
	s, c := scripted(t, cfg, 128)
	submit(t, s, n)
	commands := make([]*iscsitest.Request, n)
	for i := range commands {
		commands[i] = c.Next()
	}
	return s, c, commands
}

func wantQuiet(t *testing.T, s *iscsi.Session, c *iscsitest.Conn) {
	t.Helper()
	if c.Backlog() > 0 {
		t.Fatalf("the initiator sent a %v", c.Next().Opcode())
	}
	if err := s.Err(); err != nil {
		t.Fatal(err)
	}
}

func TestQueueThatIsServedSteadilyCausesNoAbort(t *testing.T) {
	for name, tc := range map[string]struct {
		pause   time.Duration
		reverse bool
	}{
		"two a second":               {time.Second / 2, false},
		"two a minute":               {30 * time.Second, false},
		"one a second, newest first": {time.Second, true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s, c, commands := queued(t, 80)
				if tc.reverse {
					slices.Reverse(commands)
				}
				for _, r := range commands {
					time.Sleep(tc.pause)
					wantQuiet(t, s, c)
					c.Respond(r, iscsitest.Answer{})
				}
			})
		})
	}
}

// overtake serves one new command every 5 s, each after a call of step, until a task
// management request comes. It returns that and how long it took.
func overtake(t *testing.T, s *iscsi.Session, c *iscsitest.Conn, step func()) (*iscsitest.Request, time.Duration) {
	for start := time.Now(); ; time.Sleep(5 * time.Second) {
		step()
		synctest.Wait()
		if c.Backlog() > 0 {
			return c.Next(), time.Since(start)
		}
		submit(t, s, 1)
		c.Respond(c.Next(), iscsitest.Answer{})
	}
}

func TestStarvedCommandIsAbortedAfterTwoMinutes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, c, starved := queued(t, 2)
		abort, after := overtake(t, s, c, func() { c.Move(nil) })
		if abort.Get(pdu.ReferencedITT) != starved[0].Get(pdu.ITT) || after != 125*time.Second {
			t.Errorf("after %v came % x", after, abort.Header)
		}
		c.Acknowledge(abort)
		if _, after := nextButPings(c); after > time.Second {
			t.Errorf("the next abort waited %v", after)
		}
	})
}

func TestCommandWhoseOwnDataMovesHasAnHour(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, c, slow := queued(t, 1)
		abort, after := overtake(t, s, c, func() { c.Move(slow[0]) })
		if abort.Opcode() != pdu.OpTaskManagement || after != time.Hour+5*time.Second {
			t.Errorf("after %v came % x", after, abort.Header)
		}
	})
}

func TestMovingDataIsASignOfLife(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, c := scripted(t, names, 8)
		submit(t, s, 1)
		c.Next()
		for range 100 {
			time.Sleep(3 * time.Second)
			c.Move(nil)
		}
		wantQuiet(t, s, c)
		start := time.Now()
		if wantEnd(t, s, "did not answer a ping"); time.Since(start) > 11*time.Second {
			t.Errorf("the silence went unseen for %v", time.Since(start))
		}
	})
}

func TestAbortWaitsItsTurnAtATargetThatStillWorks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, c, commands := queued(t, 5)
		abort := c.Next()
		for _, r := range commands {
			time.Sleep(10 * time.Second)
			wantQuiet(t, s, c)
			c.Respond(r, iscsitest.Answer{})
		}
		c.Acknowledge(abort)
		wantQuiet(t, s, c)
	})
}

func TestLongFlushAtATargetThatIsDeafMeanwhileNeedsOnlyPingsOff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, c, _ := queued(t, 0)
		go func() {
			r := c.Next()
			time.Sleep(3 * time.Minute)
			c.Respond(r, iscsitest.Answer{})
		}()
		if err := s.Do(t.Context(), &iscsi.Task{CDB: scsi.SynchronizeCache(), Slow: true}); err != nil {
			t.Error(err)
		}
		wantQuiet(t, s, c)
	})
}
