package verbstest

import (
	"bytes"
	"errors"
	"net"
	"sync/atomic"
	"testing"

	"github.com/iserctl/iserctl/verbs"
)

// dial starts a client, and returns its request as the listener sees it.
func (s *suite) dial(t *testing.T, p verbs.Params) (client *End, wait func() error, request verbs.Endpoint) {
	t.Helper()
	l := Listen(t, s.provider, s.addr)
	client = Open(t, Resolve(t, s.provider, l.Addr().String()), side())
	wait = client.Start(p)
	request = Accept(t, l)
	if got, want := request.LocalAddr().String(), l.Addr().String(); got != want {
		t.Errorf("LocalAddr() = %s, want %s", got, want)
	}
	return client, wait, request
}

func wantParams(t *testing.T, what string, got, want verbs.Params) {
	t.Helper()
	if got.IRD != want.IRD || got.ORD != want.ORD || !bytes.Equal(bytes.TrimRight(got.Private, "\x00"), want.Private) {
		t.Errorf("%s = %+v, want %+v", what, got, want)
	}
}

func (s *suite) handshakeCarriesParams(t *testing.T) {
	asked := verbs.Params{IRD: 2, ORD: 1, Private: []byte("ask")}
	client, connected, request := s.dial(t, asked)
	wantParams(t, "Request()", request.Request(), asked)
	server := Open(t, request, side())
	accepted := server.Start(verbs.Params{IRD: 1, ORD: 4, Private: []byte("answer")})
	if err := errors.Join(accepted(), connected()); err != nil {
		t.Fatal(err)
	}
	wantParams(t, "the client's Params", server.Peer, asked)
	wantParams(t, "the server's Params", client.Peer, verbs.Params{IRD: 1, ORD: 2, Private: []byte("answer")})
}

func (s *suite) rejectReachesThePeer(t *testing.T) {
	client, connected, request := s.dial(t, side().Params)
	request.Reject()
	if err := connected(); !errors.Is(err, verbs.ErrRejected) {
		t.Errorf("Establish: %v, want ErrRejected", err)
	}
	wantFailure(t, client)
}

func (s *suite) closedListenerStopsAccept(t *testing.T) {
	l := Listen(t, s.provider, s.addr)
	go l.Close()
	for range 2 {
		if _, err := l.Accept(); !errors.Is(err, net.ErrClosed) {
			t.Errorf("Accept: %v, want net.ErrClosed", err)
		}
	}
}

func (s *suite) closedFollowsOpen(t *testing.T) {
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

func (s *suite) openRefusesWhatCapsExclude(t *testing.T) {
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

func (s *suite) orderlyCloseLetsWorkLeave(t *testing.T) {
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

func (s *suite) closeKeepsTheFirstCause(t *testing.T) {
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
func (s *suite) callsAfterTheEndAreHarmless(t *testing.T) {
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

func (s *suite) handlerErrorEndsTheLink(t *testing.T) {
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

func (s *suite) handlerMayPostAndKick(t *testing.T) {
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
