package iscsi_test

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/iserctl/iserctl/internal/testkit/iscsitest"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/pdu"
	"github.com/iserctl/iserctl/iscsi/scsi"
)

// nextButPings answers pings until something else comes, and says how long that took.
func nextButPings(c *iscsitest.Conn) (*iscsitest.Request, time.Duration) {
	start := time.Now()
	r := c.Next()
	for ; r != nil && r.Opcode() == pdu.OpNOPOut; r = c.Next() {
		c.Acknowledge(r)
	}
	return r, time.Since(start)
}

func decline(c *iscsitest.Conn, r *iscsitest.Request) {
	h := c.Header(pdu.OpTaskManagementResponse, r.Get(pdu.ITT))
	h.SetOutcome(255, 0)
	c.Send(h, nil)
}

func wantAborted(t *testing.T, done <-chan *iscsi.Task) {
	t.Helper()
	if err := (<-done).Err; !errors.Is(err, iscsi.StatusError(scsi.StatusTaskAborted)) {
		t.Errorf("Err = %v", err)
	}
}

func TestOverdueCommandIsAbortedAndTheSessionGoesOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, c := scripted(t, names, 8)
		done := submit(t, s, 1)
		stuck := c.Next()
		abort, after := nextButPings(c)
		// The fields are those of RFC 7143, 11.5.
		if abort.Header[0] != 0x42 || abort.Flags() != 0x81 || abort.Get(20) != stuck.Get(pdu.ITT) ||
			abort.Get(32) != stuck.Get(pdu.CmdSN) || after != 61*time.Second {
			t.Fatalf("after %v came % x", after, abort.Header)
		}
		if submit(t, s, 1); c.Backlog() > 0 || len(done) > 0 {
			t.Fatal("something moved before the target confirmed the abort")
		}
		c.Acknowledge(abort)
		wantAborted(t, done)
		if r := c.Next(); r.Opcode() != pdu.OpCommand {
			t.Errorf("then came a %v", r.Opcode())
		}
	})
}

func TestCommandThatEndsDuringItsAbortKeepsItsOwnResult(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, c := scripted(t, names, 8)
		done := submit(t, s, 1)
		slow := c.Next()
		abort, _ := nextButPings(c)
		c.Respond(slow, iscsitest.Answer{})
		c.Acknowledge(abort)
		if task := <-done; task.Err != nil || len(done) > 0 || s.Err() != nil {
			t.Errorf("Err = %v, and the session has %v", task.Err, s.Err())
		}
	})
}

func TestFailedAbortEscalatesToAResetOfTheLUN(t *testing.T) {
	for name, silent := range map[string]bool{"declined": false, "unanswered": true} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s, c := scripted(t, names, 8)
				done := submit(t, s, 2)
				c.Next()
				c.Next()
				abort, _ := nextButPings(c)
				if !silent {
					decline(c, abort)
				}
				reset, _ := nextButPings(c)
				if reset.Flags() != 0x85 || reset.Get(20) != pdu.NoTag {
					t.Fatalf("then came % x", reset.Header)
				}
				if silent { // a late answer to the abort is not the reset's
					if c.Acknowledge(abort); len(done) > 0 {
						t.Fatal("a command ended before the reset did")
					}
				}
				c.Acknowledge(reset)
				wantAborted(t, done)
				wantAborted(t, done)
			})
		})
	}
}

func TestFailedResetEndsTheSession(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, c := scripted(t, names, 8)
		submit(t, s, 1)
		c.Next()
		for range 2 {
			r, _ := nextButPings(c)
			decline(c, r)
		}
		wantEnd(t, s, "refused to reset the LUN")
	})
}

// Each abort costs the Linux iSER target one of the receives that are kept spare.
func TestConnectionIsGivenUpAfterFourAborts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, c := scripted(t, names, 8)
		submit(t, s, 5)
		aborts := 0
		for r, _ := nextButPings(c); r != nil; r, _ = nextButPings(c) {
			if r.Opcode() == pdu.OpTaskManagement {
				aborts++
				c.Acknowledge(r)
			}
		}
		if wantEnd(t, s, "too many were aborted"); aborts != 4 {
			t.Errorf("%d aborts", aborts)
		}
	})
}
