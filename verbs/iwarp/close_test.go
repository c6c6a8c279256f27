package iwarp

import (
	"errors"
	"io"
	"slices"
	"syscall"
	"testing"

	"github.com/iserctl/iserctl/internal/testkit/verbstest"
	"github.com/iserctl/iserctl/internal/wire/sock"
	"github.com/iserctl/iserctl/verbs"
)

// The poller reports the last bytes and the end of the stream as one event.
func TestEndBehindDataIsNoticed(t *testing.T) {
	for linger, want := range map[int]error{-1: io.EOF, 0: syscall.ECONNRESET} {
		e, p := resolved(t, testSide())
		c := e.Conn.(*conn)
		hold := make(chan struct{})
		c.sock = sock.Wrap(heldReads{c.raw, hold}, nil)
		p.welcome(e, testSide())
		p.send(sendSeg(1, junk))
		if err := errors.Join(p.SetLinger(linger), p.Close()); err != nil {
			t.Fatal(err)
		}
		close(hold)
		e.NextMessage()
		if err := e.Cause(); !errors.Is(err, want) {
			t.Errorf("cause = %v, want %v", err, want)
		}
	}
}

type heldReads struct {
	syscall.RawConn
	until chan struct{}
}

func (h heldReads) Read(f func(uintptr) bool) error {
	<-h.until
	return h.RawConn.Read(f)
}

func TestCloseWithACauseResets(t *testing.T) {
	e, p := connected(t, testSide())
	if err := e.Post([]verbs.WR{verbstest.Send(junk)}); err != nil {
		t.Fatal(err)
	}
	e.Close(io.ErrNoProgress)
	e.Kick()
	if err := p.expectEnd(); err == nil {
		t.Error("the stream ended with a FIN")
	}
}

func TestOrderlyCloseSendsAllAndAFIN(t *testing.T) {
	e, p := connected(t, testSide())
	r, w := e.Register(0, verbstest.Sink(make([]byte, len(junk))))
	last := verbstest.Send(junk)
	last.Fence = true
	if err := e.Post([]verbs.WR{readWR(r, 0), last}); err != nil {
		t.Fatal(err)
	}
	e.Close(nil)
	p.expect(ourRead(1, w))
	p.send(responseSeg(w.Key, w.Base, junk))
	p.expect(framed(sendSeg(1, junk)))
	if err := errors.Join(p.expectEnd(), e.Cause()); err != nil {
		t.Error(err)
	}
}

func TestCloseDoesNotWaitForAStalledPeer(t *testing.T) {
	for _, cause := range []error{nil, io.ErrNoProgress} {
		e, p := connected(t, testSide())
		e.Do(signalled(writeWR(huge), 1))
		e.Close(cause)
		if err := e.Cause(); !errors.Is(err, cause) {
			t.Errorf("cause = %v, want %v", err, cause)
		}
		e.WantNothing()
		if _, err := p.WriteTo(io.Discard); !errors.Is(err, syscall.ECONNRESET) {
			t.Errorf("the stream ended with %v, want a reset", err)
		}
	}
}

func TestTerminateFollowsAWholeFPDU(t *testing.T) {
	first, second := framed(sendSeg(1, junk)), framed(sendSeg(2, junk[:1]))
	for written, want := range map[int][]byte{0: nil, 1: first[1:], len(first): nil, len(first) + 5: second[5:]} {
		w := socketWriter{buf: slices.Concat(first, second, first), written: written}
		w.staged = len(w.buf)
		w.abandon()
		wantSame(t, "what is left to write", w.buf[w.written:w.staged], want)
	}
}
