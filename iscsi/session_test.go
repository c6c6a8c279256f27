package iscsi_test

import (
	"bytes"
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/iserctl/iserctl/internal/testkit/iscsitest"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/pdu"
	"github.com/iserctl/iserctl/iscsi/scsi"
	"github.com/iserctl/iserctl/pi"
)

func wantEnd(t *testing.T, s *iscsi.Session, cause string) {
	t.Helper()
	<-s.Done()
	if err := s.Err(); err == nil || !strings.Contains(err.Error(), cause) {
		t.Errorf("the session ended with %v, want %q", err, cause)
	}
}

func TestCommandHasTheLayoutOfTheStandard(t *testing.T) {
	s, c := scripted(t, names, 8)
	task := &iscsi.Task{LUN: 0x4100 << 48, CDB: scsi.RW{LBA: 8, Blocks: 2, Protect: 1}.CDB16(), Done: func(*iscsi.Task) {}}
	task.Data = make([]byte, 1024)
	task.Signature = pi.Signature{Params: pi.Params{Type: pi.Type1, BlockSize: 512}, Wire: true}
	if err := s.Submit(task); err != nil {
		t.Fatal(err)
	}
	if c.Backlog() != 0 {
		t.Error("the command left before the kick")
	}
	s.Kick()
	want := []byte{
		0x01, 0xc1, 0, 0, 0, 0, 0, 0, 0x41, 0, 0, 0, 0, 0, 0, 0,
		0, 1, 0, 0, 0, 0, 0x04, 0x10, 0, 0, 0, 1, 0, 0, 0, 2,
		0x88, 0x20, 0, 0, 0, 0, 0, 0, 0, 8, 0, 0, 0, 2, 0, 0,
	}
	if got := c.Next().Header; !bytes.Equal(got[:], want) {
		t.Errorf("got  % x\nwant % x", got, want)
	}
}

func TestCommandsStayInsideTheWindow(t *testing.T) {
	s, c := scripted(t, names, 2)
	submit(t, s, 5)
	if c.Backlog() != 2 {
		t.Fatalf("%d commands were sent into a window of 2", c.Backlog())
	}
	first := c.Next()
	c.Respond(first, iscsitest.Answer{})
	if c.Backlog() != 2 {
		t.Fatalf("%d commands are in flight after the window moved by one", c.Backlog())
	}
	// RFC 7143, 4.2.2.1: this pair says nothing.
	h := c.Header(pdu.OpNOPIn, pdu.NoTag)
	h.Set(pdu.ExpCmdSN, 100)
	h.Set(pdu.MaxCmdSN, 98)
	if c.Send(h, nil); c.Backlog() != 2 {
		t.Fatal("a window that ends before it starts was believed")
	}
	c.Window = 10
	c.Send(c.Header(pdu.OpNOPIn, pdu.NoTag), nil)
	for want := first.Get(pdu.CmdSN) + 1; want < first.Get(pdu.CmdSN)+5; want++ {
		if got := c.Next().Get(pdu.CmdSN); got != want {
			t.Errorf("CmdSN = %d, want %d", got, want)
		}
	}
}

// tgt answers a login with CmdSN n by ExpCmdSN n+1 and MaxCmdSN n, and then expects n.
func TestFirstCommandKeepsTheLoginsCmdSN(t *testing.T) {
	s, err := iscsi.Login(t.Context(), &iscsitest.Portal{Serve: func(c *iscsitest.Conn) {
		c.AnswerLogin(c.Next(), transit, nil)
		r := c.Next()
		n := r.Get(pdu.CmdSN)
		h := c.Header(pdu.OpLoginResponse, r.Get(pdu.ITT))
		h[1] = 0x87
		h.Set(pdu.ExpCmdSN, n+1)
		h.Set(pdu.MaxCmdSN, n)
		c.Send(h, nil)
		if r = c.Next(); r.Get(pdu.CmdSN) != n {
			t.Errorf("CmdSN = %d, want %d", r.Get(pdu.CmdSN), n)
		}
	}}, names)
	if err != nil {
		t.Fatal(err)
	}
	submit(t, s, 1)
	<-s.Done()
}

func TestUnansweredPDUsFitTheLinuxTargetsReceives(t *testing.T) {
	s, c := scripted(t, names, 512)
	if submit(t, s, 300); c.Backlog() != 120 {
		t.Errorf("%d commands are in flight, want 120", c.Backlog())
	}
}

func TestResultFollowsStatusResidualAndPlacement(t *testing.T) {
	medium := scsi.Sense{Key: scsi.KeyMediumError, Code: scsi.CodeReadError}
	all := make([]byte, 100)
	for name, tc := range map[string]struct {
		answer   iscsitest.Answer
		err      error
		moved    int
		overflow bool
	}{
		"whole":              {iscsitest.Answer{Data: all}, nil, 100, false},
		"underflow":          {iscsitest.Answer{Data: all, Residual: 40}, nil, 60, false},
		"absurd underflow":   {iscsitest.Answer{Data: all, Residual: 1 << 30}, nil, 0, false},
		"short, unadmitted":  {iscsitest.Answer{Data: all[:10]}, nil, 10, false},
		"overflow":           {iscsitest.Answer{Data: all, Residual: -4}, nil, 100, true},
		"sense":              {iscsitest.Answer{Sense: medium}, medium, 0, false},
		"recovered error":    {iscsitest.Answer{Data: all, Sense: scsi.Sense{Key: scsi.KeyRecoveredError}}, nil, 100, false},
		"check, but no data": {iscsitest.Answer{Status: 2}, iscsi.StatusError(2), 0, false},
		"busy":               {iscsitest.Answer{Status: 8}, iscsi.StatusError(8), 0, false},
	} {
		s, c := scripted(t, names, 8)
		go func() { c.Respond(c.Next(), tc.answer) }()
		task := iscsi.Task{CDB: scsi.Inquiry(100), Transfer: iscsi.Transfer{Data: make([]byte, 100)}}
		if err := s.Do(t.Context(), &task); !errors.Is(err, tc.err) || task.Moved != tc.moved || task.Overflow != tc.overflow {
			t.Errorf("%s: error %v, moved %d, overflow %v", name, err, task.Moved, task.Overflow)
		}
	}
}

func TestRepeatedResponseDoesNotCompleteTheSlotsNextCommand(t *testing.T) {
	s, c := scripted(t, names, 8)
	submit(t, s, 1)
	first := c.Next()
	c.Respond(first, iscsitest.Answer{})
	done := submit(t, s, 1)
	c.Respond(first, iscsitest.Answer{})
	wantEnd(t, s, "not in flight")
	if _, lost := errors.AsType[*iscsi.LostError]((<-done).Err); !lost {
		t.Error("the second command took the first one's response")
	}
}

func TestLostConnectionFailsEveryTaskOnce(t *testing.T) {
	s, _ := scripted(t, names, 2)
	done := submit(t, s, 5)
	s.Close(errTestOver)
	if len(done) != 5 {
		t.Fatalf("%d completions for 5 tasks", len(done))
	}
	for range 5 {
		if task := <-done; !errors.Is(task.Err, errTestOver) {
			t.Errorf("Err = %v", task.Err)
		}
	}
	if err := s.Submit(new(iscsi.Task)); !errors.Is(err, errTestOver) {
		t.Errorf("Submit() after the end = %v", err)
	}
}

func TestSubmitRefusesATransferAboveTheLimit(t *testing.T) {
	s, _ := scripted(t, names, 2)
	if err := s.Submit(&iscsi.Task{Transfer: iscsi.Transfer{Data: make([]byte, 512<<10+1)}}); err == nil {
		t.Error("Submit() took it")
	}
}

func TestSubmitRefusesAMalformedScatterList(t *testing.T) {
	s, _ := scripted(t, names, 2)
	list := [][]byte{make([]byte, 8), make([]byte, 512)}
	for _, transfer := range []iscsi.Transfer{
		{Data: list[0], Segments: list}, {Data: list[0], Offset: 1}, {Segments: list, Offset: 9}, {Segments: list, Offset: -1},
	} {
		if err := s.Submit(&iscsi.Task{Transfer: transfer, Done: func(*iscsi.Task) {}}); err == nil {
			t.Errorf("Submit() took %d segments with offset %d", len(transfer.Segments), transfer.Offset)
		}
	}
}

func TestNOPInIsAnsweredOnlyIfItAsks(t *testing.T) {
	_, c := scripted(t, names, 8)
	if c.Send(c.Header(pdu.OpNOPIn, pdu.NoTag), nil); c.Backlog() != 0 {
		t.Fatal("a NOP-In with no TTT was answered")
	}
	ping := c.Header(pdu.OpNOPIn, pdu.NoTag)
	ping.Set(pdu.TTT, 77)
	ping.SetLUN(5 << 48)
	c.Send(ping, nil)
	r := c.Next()
	if r.Header[0] != 0x40 || r.Get(pdu.ITT) != pdu.NoTag || r.Get(pdu.TTT) != 77 || r.LUN() != 5<<48 || r.Get(pdu.ExpStatSN) != c.StatSN {
		t.Errorf("the answer is % x", r.Header)
	}
}

func TestSilentTargetIsPingedAndThenDropped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, c := scripted(t, names, 8)
		start := time.Now()
		ping := c.Next()
		if time.Since(start) != 5*time.Second || ping.Header[0] != 0x40 || ping.Get(pdu.ITT) == pdu.NoTag || ping.Get(pdu.TTT) != pdu.NoTag {
			t.Errorf("after %v came % x", time.Since(start), ping.Header)
		}
		c.Acknowledge(ping)
		wantEnd(t, s, "did not answer a ping")
		if time.Since(start) != 15*time.Second || c.Backlog() != 1 {
			t.Errorf("dropped after %v and %d more pings, want 15s and 1", time.Since(start), c.Backlog())
		}
	})
}

func TestWithoutPingsOnlyACommandEndsASilentSession(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg := names
		cfg.NoPing = true
		s, c := scripted(t, cfg, 8)
		if time.Sleep(10 * time.Minute); s.Err() != nil || c.Backlog() > 0 {
			t.Fatalf("an idle session sent %d PDUs and has %v", c.Backlog(), s.Err())
		}
		submit(t, s, 1)
		wantEnd(t, s, "did not answer a command")
	})
}

func TestTargetThatAnswersOnlyPingsCannotHangACommand(t *testing.T) {
	for name, window := range map[string]uint32{"it ignores the command": 8, "its window stays shut": 0} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s, c := scripted(t, names, window)
				done := submit(t, s, 1)
				for r := c.Next(); r != nil; r = c.Next() {
					if r.Opcode() == pdu.OpNOPOut {
						c.Acknowledge(r)
					}
				}
				if task := <-done; task.Err == nil || !strings.Contains(task.Err.Error(), "within 1m0s") {
					t.Errorf("Err = %v", task.Err)
				}
			})
		})
	}
}

func TestDoTakesItsBuffersBackBeforeItGivesUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, c := scripted(t, names, 8)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if err := s.Do(ctx, &iscsi.Task{CDB: scsi.TestUnitReady()}); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("Do() = %v", err)
		}
		select {
		case <-c.Closed():
		default:
			t.Error("the target can still answer")
		}
	})
}

func TestLogoutWaitsForCommandsInFlight(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, c := scripted(t, names, 8)
		done := submit(t, s, 1)
		command := c.Next()
		result := make(chan error)
		go func() { result <- s.Logout(t.Context()) }()
		if synctest.Wait(); c.Backlog() != 0 {
			t.Fatal("the logout overtook a command")
		}
		c.Respond(command, iscsitest.Answer{})
		r := c.Next()
		if r.Header[0] != 0x46 || r.Flags() != 0x80 {
			t.Errorf("the request is % x", r.Header)
		}
		c.Acknowledge(r)
		if err := errors.Join(<-result, (<-done).Err); err != nil {
			t.Error(err)
		}
	})
}

func TestLogoutLetsTheTargetHangUpFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, c := scripted(t, names, 8)
		result := make(chan error)
		go func() { result <- s.Logout(t.Context()) }()
		c.Acknowledge(c.Next())
		synctest.Wait()
		select {
		case <-c.Closed():
			t.Error("the initiator hung up at once")
		default:
		}
		if err := <-result; err != nil {
			t.Errorf("a target that never hangs up gives %v", err)
		}
	})
}

func TestLogoutGivesUpWithItsContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, _ := scripted(t, names, 8)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if err := s.Logout(ctx); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("Logout() = %v", err)
		}
	})
}

func async(c *iscsitest.Conn, event byte, data []byte) {
	h := c.Header(pdu.OpAsync, pdu.NoTag)
	h[36] = event
	c.Send(h, data)
}

func TestAsyncLogoutRequestIsObeyed(t *testing.T) {
	s, c := scripted(t, names, 8)
	async(c, 1, nil)
	r := c.Next()
	if r.Opcode() != pdu.OpLogout {
		t.Fatalf("got a %v", r.Opcode())
	}
	c.Acknowledge(r)
	wantEnd(t, s, "asked us to log out")
}

func TestAsyncDropEndsTheSession(t *testing.T) {
	for _, event := range []byte{2, 3} {
		s, c := scripted(t, names, 8)
		async(c, event, nil)
		wantEnd(t, s, "drops the connection")
	}
}

func TestAsyncSenseReachesTheCallerAndVendorEventsAreIgnored(t *testing.T) {
	cfg := names
	var got scsi.Sense
	cfg.Attention = func(_ scsi.LUN, sense scsi.Sense) { got = sense }
	s, c := scripted(t, cfg, 8)
	async(c, 255, []byte("anything"))
	async(c, 0, []byte{0, 8, 0x72, 0x06, 0x2a, 0x09, 0, 0, 0, 0})
	if got != (scsi.Sense{Key: 6, Code: 0x2a09}) || s.Err() != nil {
		t.Errorf("got %v, and the session has %v", got, s.Err())
	}
}

func TestRejectEndsTheSessionAndNamesThePDU(t *testing.T) {
	s, c := scripted(t, names, 8)
	submit(t, s, 1)
	h := c.Header(pdu.OpReject, pdu.NoTag)
	h.SetOutcome(9, 0)
	c.Send(h, c.Next().Header[:])
	wantEnd(t, s, "rejected a SCSI Command (reason 9)")
}

func reject(c *iscsitest.Conn, reason uint8, what *pdu.Header) {
	h := c.Header(pdu.OpReject, pdu.NoTag)
	h.SetOutcome(reason, 0)
	c.Send(h, what[:])
}

// The cases are those of iscsi_handle_reject in Linux.
func TestRejectThatLeavesNothingWaitingIsRiddenOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, c := scripted(t, names, 8)
		for _, reason := range []uint8{pdu.RejectImmediate, pdu.RejectNotSupported, pdu.RejectProtocolError} {
			ping := c.Next()
			if ping == nil {
				t.Fatal(s.Err())
			}
			reject(c, reason, &ping.Header)
		}

		ping := c.Header(pdu.OpNOPIn, pdu.NoTag)
		ping.Set(pdu.TTT, 77)
		c.Send(ping, nil)
		reject(c, pdu.RejectImmediate, &c.Next().Header)
		if again := c.Next(); again.Get(pdu.TTT) != 77 {
			t.Errorf("after a rejected answer came % x", again.Header)
		}

		submit(t, s, 2)
		over, running := c.Next(), c.Next()
		c.Respond(over, iscsitest.Answer{})
		over.Header[0], running.Header[0] = byte(pdu.OpDataOut), byte(pdu.OpDataOut)
		reject(c, pdu.RejectInvalidField, &over.Header)
		synctest.Wait()
		wantQuiet(t, s, c)
		reject(c, pdu.RejectDataDigest, &running.Header)
		wantEnd(t, s, "Data-Out (reason 2)")
	})
}

func TestDropOfAnotherConnectionIsIgnored(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, c := scripted(t, names, 8)
		h := c.Header(pdu.OpAsync, pdu.NoTag)
		h[36], h[39] = 2, 1
		c.Send(h, nil)
		synctest.Wait()
		wantQuiet(t, s, c)
	})
}

// gotgt's residual is the length of the data that it sent (dataInBytes, SPCInquiry).
func TestResidualThatCountsWhatArrivedCutsNothingOff(t *testing.T) {
	s, c := scripted(t, names, 8)
	go func() { c.Respond(c.Next(), iscsitest.Answer{Data: make([]byte, 74), Residual: 74}) }()
	task := iscsi.Task{CDB: scsi.Inquiry(96), Transfer: iscsi.Transfer{Data: make([]byte, 96)}}
	if err := s.Do(t.Context(), &task); err != nil || task.Moved != 74 {
		t.Errorf("error %v, moved %d", err, task.Moved)
	}
}
