package iwarp

import (
	"context"
	"errors"
	"io"
	"strings"
	"syscall"
	"testing"

	"github.com/iserctl/iserctl/internal/testkit/verbstest"
	"github.com/iserctl/iserctl/verbs"
)

func TestRequestAndFirstFPDUs(t *testing.T) {
	e, p := resolved(t, testSide())
	wait := e.Start(verbs.Params{IRD: 128, ORD: 1, Private: unhex("80000000")})
	p.expect(unhex(reqHex + "50 02 0008 0080 0001 80000000"))
	p.put(unhex(repHex + "50 02 0008 0001 0080 40000000"))
	if err := wait(); err != nil {
		t.Fatal(err)
	}
	if e.Peer.IRD != 1 || e.Peer.ORD != 128 {
		t.Errorf("the peer's Params are %+v", e.Peer)
	}
	wantSame(t, "private data", e.Peer.Private, unhex("40000000"))
	p.expect(unhex(emptyWriteHex))
	e.Do(verbstest.Send(make([]byte, 24)))
	p.expect(unhex("002a 4143 00000000 00000000 00000001 00000000 %048x b7243ec3", 0))
	e.Nudge()
	p.expect(unhex(emptyWriteHex))
}

func TestNothingFollowsTheRequest(t *testing.T) {
	e, p := resolved(t, testSide())
	wait := e.Start(verbs.Params{})
	p.take(24)
	e.Do(verbstest.Send([]byte("early")))
	e.Nudge()
	p.put(unhex(repHex + "70 02 0004 0000 0000"))
	if err := wait(); !errors.Is(err, verbs.ErrRejected) {
		t.Errorf("Establish: %v", err)
	}
	_ = p.expectEnd()
}

func TestRepliesThatWork(t *testing.T) {
	for name, reply := range map[string]string{
		"revision 1":         "40 01 0000",
		"plain revision 2":   "40 02 0004 c0000000",
		"no CRC bit":         "10 02 0004 0001 0001",
		"unstated depths":    "50 02 0004 3fff 3fff",
		"reserved bits":      "5f 02 0004 0001 0001",
		"ready by our Write": "50 02 0004 8001 8001",
	} {
		t.Run(name, func(t *testing.T) {
			e, p := resolved(t, testSide())
			wait := e.Start(testSide().Params)
			p.take(24)
			p.put(append(unhex(repHex+"%s", reply), framed(sendSeg(1, []byte("hello")))...))
			if err := wait(); err != nil {
				t.Fatal(err)
			}
			wantSame(t, "the Send behind the Reply", e.NextMessage().Data, []byte("hello"))
			p.expect(unhex(emptyWriteHex))
			p.put(with(unhex(emptyWriteHex), 16, "00000000"))
			p.expectTerminate("2002") // the CRC is on, because we asked
		})
	}
}

func TestRepliesThatFail(t *testing.T) {
	for name, tc := range map[string]struct {
		reply     []byte
		hangUp    bool
		is        error
		text      string
		terminate string
	}{
		"closed":           {hangUp: true, is: verbs.ErrNotRDMA, text: "closed"},
		"closed halfway":   {reply: unhex(repHex + "50 02 0008 0001"), hangUp: true, is: verbs.ErrNotRDMA},
		"other protocol":   {reply: []byte("\x1b[2J\n"), is: verbs.ErrNotRDMA, text: `"\x1b[2J\n"`},
		"echo":             {reply: unhex(reqHex + "50 02 0004 0001 0001"), is: verbs.ErrNotRDMA},
		"revision 3":       {reply: unhex(repHex + "50 03 0000"), is: verbs.ErrNotRDMA, text: "revision 3"},
		"too much data":    {reply: unhex(repHex + "50 02 0201"), is: verbs.ErrNotRDMA, text: "513"},
		"no depths":        {reply: unhex(repHex + "50 02 0003"), is: verbs.ErrNotRDMA},
		"rejected":         {reply: unhex(repHex + "70 02 0004 0000 0000"), is: verbs.ErrRejected},
		"ORD above IRD":    {reply: unhex(repHex + "50 02 0004 0001 0005"), text: "5 RDMA Reads", terminate: "2006"},
		"no ready message": {reply: unhex(repHex + "50 02 0004 8001 0001"), text: "ready", terminate: "2007"},
	} {
		t.Run(name, func(t *testing.T) {
			e, p := resolved(t, testSide())
			wait := e.Start(testSide().Params)
			p.take(24)
			p.put(tc.reply)
			if tc.hangUp {
				p.Close()
			}
			err := wait()
			if err == nil || tc.is != nil && !errors.Is(err, tc.is) || !strings.Contains(err.Error(), tc.text) {
				t.Errorf("Establish: %v, want %v with %q", err, tc.is, tc.text)
			}
			if tc.terminate != "" {
				p.expectTerminate(tc.terminate)
			}
			if cause := e.Cause(); !errors.Is(cause, err) {
				t.Errorf("cause = %v, want %v", cause, err)
			}
		})
	}
}

func TestResetDuringStartupIsNotRDMA(t *testing.T) {
	e, p := resolved(t, testSide())
	wait := e.Start(verbs.Params{})
	p.take(1) // closing with unread bytes resets
	p.Close()
	if err := wait(); !errors.Is(err, verbs.ErrNotRDMA) {
		t.Errorf("Establish: %v", err)
	}
}

func TestSilentPeerEndsWithTheContext(t *testing.T) {
	e, p := resolved(t, testSide())
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		_, _ = io.ReadFull(p, make([]byte, 24))
		cancel()
	}()
	_, err := e.Establish(ctx, verbs.Params{})
	if !errors.Is(err, context.Canceled) || errors.Is(err, verbs.ErrNotRDMA) {
		t.Errorf("Establish: %v", err)
	}
	wantCause(t, e, "no MPA reply came")
}

func TestCloseInterruptsEstablish(t *testing.T) {
	e, p := resolved(t, testSide())
	wait := e.Start(verbs.Params{})
	p.take(24)
	e.Close(syscall.EINTR)
	if err := wait(); !errors.Is(err, syscall.EINTR) {
		t.Errorf("Establish: %v", err)
	}
}

func TestPrivateDataHasALimit(t *testing.T) {
	e, p := resolved(t, testSide())
	if e.Start(verbs.Params{Private: make([]byte, 509)})() == nil {
		t.Error("Establish took 509 bytes")
	}
	wantCause(t, e, "508")
	_ = p.expectEnd()
}

func TestReplyHasTheFormOfTheRequest(t *testing.T) {
	for name, tc := range map[string]struct {
		request, reply string
		ird, ord       int // in Request()
	}{
		"enhanced":              {"10 02 0008 0080 0001 80000000", "50 02 0006 0002 0010 c0de", 128, 1},
		"ORD within their IRD":  {"50 02 0004 0004 0000", "50 02 0006 0002 0004 c0de", 4, 0},
		"IRD covers their ORD":  {"50 02 0004 0004 0005", "50 02 0006 0008 0004 c0de", 4, 5},
		"IRD at our limit":      {"50 02 0004 0004 1000", "50 02 0006 0080 0004 c0de", 4, 4096},
		"unstated IRD":          {"50 02 0004 3fff 0001", "50 02 0006 0002 3fff c0de", 128, 1},
		"unstated ORD":          {"50 02 0004 0004 3fff", "50 02 0006 3fff 0004 c0de", 4, 128},
		"peer-to-peer":          {"50 02 0004 c004 c001", "50 02 0006 8002 8004 c0de", 4, 1},
		"ready by Read":         {"50 02 0004 8004 4001", "50 02 0006 8002 4004 c0de", 4, 1},
		"ready by Send":         {"50 02 0004 c004 0001", "50 02 0006 c002 0004 c0de", 4, 1},
		"ready by nothing":      {"50 02 0004 8004 0001", "50 02 0006 8002 8004 c0de", 4, 1},
		"markers":               {"d0 02 0004 0004 0001", "50 02 0006 0002 0004 c0de", 4, 1},
		"long FPDUs":            {"58 02 0004 0004 0001", "58 02 0006 0002 0004 c0de", 4, 1},
		"ready flags unasked":   {"50 02 0004 4004 c001", "50 02 0006 0002 0004 c0de", 4, 1},
		"plain revision 2":      {"00 02 0004 80000000", "40 02 0002 c0de", 1, 128},
		"revision 1":            {"00 01 0000", "40 01 0002 c0de", 1, 128},
		"revision 1, other bit": {"30 01 0000", "40 01 0002 c0de", 1, 128},
	} {
		t.Run(name, func(t *testing.T) {
			l := verbstest.Listen(t, Provider{}, loopback)
			p := calling(t, l, unhex(reqHex+"%s", tc.request))
			request := verbstest.Accept(t, l)
			if got := request.Request(); got.IRD != tc.ird || got.ORD != tc.ord {
				t.Errorf("Request() = %+v, want IRD %d and ORD %d", got, tc.ird, tc.ord)
			}
			e := verbstest.Open(t, request, testSide())
			if err := e.Start(verbs.Params{IRD: 2, ORD: 16, Private: unhex("c0de")})(); err != nil {
				t.Fatal(err)
			}
			p.expect(unhex(repHex+"%s", tc.reply))
		})
	}
}

func TestAcceptingSideWaitsForAnFPDU(t *testing.T) {
	l := verbstest.Listen(t, Provider{}, loopback)
	p := calling(t, l, unhex(reqHex+"50 02 0004 0001 0001"))
	e := verbstest.Open(t, verbstest.Accept(t, l), testSide())
	if err := e.Start(testSide().Params)(); err != nil {
		t.Fatal(err)
	}
	p.take(24)
	e.Nudge()
	e.Register(0, verbstest.Source(huge))
	e.Do(signalled(verbstest.Send([]byte("first")), 1))
	e.WantNothing()
	p.put(unhex(emptyWriteHex))
	p.expect(framed(sendSeg(1, []byte("first"))))
	e.WantCompleted(1)
}
