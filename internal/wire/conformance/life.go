package conformance

import (
	"bytes"
	"errors"
	"net"
	"sync/atomic"
	"syscall"

	"github.com/iserctl/iserctl/verbs"
)

// dial starts a client, and returns its request as the listener sees it.
func (s *suite) dial(t T, p verbs.Params) (client *End, wait func() error, request verbs.Endpoint) {
	t.Helper()
	l := Listen(t, s.provider, s.addr)
	client = Open(t, Resolve(t, s.provider, l.Addr().String()), side())
	request, wait = client.reach(l, p)
	if got, want := request.LocalAddr().String(), l.Addr().String(); got != want {
		t.Errorf("LocalAddr() = %s, want %s", got, want)
	}
	return client, wait, request
}

// handshake returns what the request, the accepting end and the connecting end learned.
func (s *suite) handshake(t T, ask, answer verbs.Params) (requested, asked, answered verbs.Params) {
	t.Helper()
	client, connected, request := s.dial(t, ask)
	requested = request.Request()
	server := Open(t, request, side())
	if err := errors.Join(server.Start(answer)(), connected()); err != nil {
		t.Fatal(err)
	}
	return requested, server.Peer, client.Peer
}

func (s *suite) handshakeCarriesPrivateData(t T) {
	requested, asked, answered := s.handshake(t,
		verbs.Params{IRD: 1, ORD: 1, Private: []byte("ask")}, verbs.Params{IRD: 1, ORD: 1, Private: []byte("answer")})
	want := func(what string, got verbs.Params, text string) {
		t.Helper()
		wantBytes(t, what, bytes.TrimRight(got.Private, "\x00"), []byte(text))
	}
	want("Request()", requested, "ask")
	want("the client's private data", asked, "ask")
	want("the server's private data", answered, "answer")
}

func (s *suite) handshakeCarriesReadLimits(t T) {
	requested, asked, answered := s.handshake(t, verbs.Params{IRD: 2, ORD: 1}, verbs.Params{IRD: 1, ORD: 4})
	want := func(what string, got verbs.Params, ird, ord int) {
		t.Helper()
		if got.IRD != ird || got.ORD != ord {
			t.Errorf("%s has IRD %d and ORD %d, want %d and %d", what, got.IRD, got.ORD, ird, ord)
		}
	}
	want("the request", requested, 2, 1)
	want("the client", asked, 2, 1)
	want("the server", answered, 1, 2)
}

// rejected returns the error of a client that is turned away.
func (s *suite) rejected(t T) error {
	t.Helper()
	client, connected, request := s.dial(t, side().Params)
	request.Reject()
	err := connected()
	wantFailure(t, client)
	return err
}

func (s *suite) rejectReachesThePeer(t T) {
	if err := s.rejected(t); !errors.Is(err, verbs.ErrRejected) && !errors.Is(err, syscall.ECONNREFUSED) {
		t.Errorf("Establish: %v, want a refusal", err)
	}
}

func (s *suite) rejectIsNoClosedPort(t T) {
	if err := s.rejected(t); !errors.Is(err, verbs.ErrRejected) {
		t.Errorf("Establish: %v, want ErrRejected", err)
	}
}

func (s *suite) closedListenerStopsAccept(t T) {
	l := Listen(t, s.provider, s.addr)
	go l.Close()
	for range 2 {
		if _, err := l.Accept(); !errors.Is(err, net.ErrClosed) {
			t.Errorf("Accept: %v, want net.ErrClosed", err)
		}
	}
}

func (s *suite) closedFollowsOpen(t T) {
	l := Listen(t, s.provider, s.addr)
	e := Open(t, Resolve(t, s.provider, l.Addr().String()), side())
	e.Close(nil)
	if err := e.Cause(); err != nil {
		t.Errorf("cause = %v, want nil", err)
	}
	if e.Start(side().Params)() == nil {
		t.Error("Establish worked after Close")
	}
}

func (s *suite) openRefusesWhatCapsExclude(t T) {
	deep, long := side().Config, side().Config
	deep.SendQueue, long.RegionLen = s.caps.MaxSendQueue+1, s.caps.MaxRegionLen+1
	l := Listen(t, s.provider, s.addr)
	for _, cfg := range []verbs.Config{deep, long} {
		if c, err := Resolve(t, s.provider, l.Addr().String()).Open(cfg, NewRecorder(t)); err == nil {
			c.Close(errTestOver)
			t.Errorf("Open took %+v", cfg)
		}
	}
}

func (s *suite) orderlyCloseLetsWorkLeave(t T) {
	client, server := s.pair(t)
	if err := client.Post([]verbs.WR{Send([]byte("last"))}); err != nil {
		t.Fatal(err)
	}
	client.Close(nil)
	wantBytes(t, "the message", server.NextMessage().Data, []byte("last"))
	if err := client.Cause(); err != nil {
		t.Errorf("cause = %v, want nil", err)
	}
	wantFailure(t, server)
}

func (s *suite) closeKeepsTheFirstCause(t T) {
	client, server := s.pair(t)
	first := errors.New("first")
	client.Close(first)
	client.Close(errors.New("second"))
	client.Close(nil)
	if client.Post([]verbs.WR{Send(nil)}) == nil {
		t.Error("Post worked after Close")
	}
	client.Kick()
	client.Nudge()
	if err := client.Cause(); !errors.Is(err, first) {
		t.Errorf("cause = %v, want %v", err, first)
	}
	wantFailure(t, server)
	server.WantNothing()
}

// Another goroutine may be about to issue a command while the link ends.
func (s *suite) callsAfterTheEndAreHarmless(t T) {
	client, server := s.pair(t)
	server.Close(errTestOver)
	wantFailure(t, client)
	r, m := client.Regions()[0], Source(Pattern(regionLen))
	_, _ = r.Map(&m)
	if client.Post([]verbs.WR{{Op: verbs.OpRegister, Region: r}, Send(nil)}) == nil {
		t.Error("Post worked after Closed")
	}
	client.Kick()
	client.Nudge()
	client.Close(nil)
}

func (s *suite) handlerErrorEndsTheLink(t T) {
	refusal := errors.New("refusal")
	var calls atomic.Int32
	h, picky := NewRecorder(t), side()
	picky.Handler = h
	h.OnReceived = func([]byte, verbs.Key) error {
		calls.Add(1)
		return refusal
	}
	client, server := s.join(t, side(), picky)
	client.Do(Send([]byte("one")), Send([]byte("two")))
	if err := server.Cause(); !errors.Is(err, refusal) || calls.Load() != 1 {
		t.Errorf("cause = %v after %d Sends, want %v after 1", err, calls.Load(), refusal)
	}
	wantFailure(t, client)
}

func (s *suite) handlerMayPostAndKick(t T) {
	var self atomic.Pointer[End]
	h, echo := NewRecorder(t), side()
	echo.Handler = h
	h.OnReceived = func(msg []byte, _ verbs.Key) error {
		wr := Send(msg)
		wr.Signal = true
		return self.Load().Post([]verbs.WR{wr})
	}
	h.OnCompleted = func(uint64) {
		if err := self.Load().Post([]verbs.WR{Send([]byte("sent"))}); err != nil {
			t.Error(err)
		}
	}
	h.OnBatchEnd = func() { self.Load().Kick() }
	client, server := s.join(t, side(), echo)
	self.Store(server)
	for n := range 20 {
		client.Do(Send(Pattern(n + 1)))
		wantBytes(t, "the echo", client.NextMessage().Data, Pattern(n+1))
		wantBytes(t, "the second message", client.NextMessage().Data, []byte("sent"))
	}
}
