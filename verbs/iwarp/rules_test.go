package iwarp

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"syscall"
	"testing"

	"github.com/iserctl/iserctl/internal/testkit/verbstest"
	"github.com/iserctl/iserctl/pi"
	"github.com/iserctl/iserctl/verbs"
)

// These are the registration rules that a provider keeps by itself.

// protected gives m tuples on the wire, starting at LBA 8.
func protected(m verbs.Mapping) verbs.Mapping {
	m.Signature = pi.Signature{
		Params: pi.Params{Type: pi.Type1, BlockSize: 512, RefTag: 8, Check: pi.FieldGuard | pi.FieldRefTag},
		Wire:   true,
	}
	return m
}

// rampBlock is the bytes 0 to 255 twice. At LBA 8, Linux's target gives it rampTuple.
func rampBlock() []byte {
	b := make([]byte, 512)
	for i := range b {
		b[i] = byte(i)
	}
	return b
}

var rampTuple = unhex("4f10 0000 00000008")

// fetch returns what the peer's first Read of all of w gives.
func (p *peer) fetch(w verbs.Window) []byte {
	p.t.Helper()
	p.send(readSeg(1, w.Key, w.Base, w.Len))
	return p.tagged(2)
}

func TestValidRegionCannotBeReused(t *testing.T) {
	e, p := connected(t, testSide())
	r, w := e.Register(0, verbstest.Source(junk))
	next := verbstest.Source(huge)
	if _, err := r.Map(&next); err == nil {
		t.Error("Map took a valid region")
	}
	wantSame(t, "the window", p.fetch(w), junk)
	r.Finish()
	wantCause(t, e, "finished while its key")
}

func TestOldTagMissesTheNextBuffer(t *testing.T) {
	e, p := connected(t, testSide())
	buf := make([]byte, len(junk))
	m := verbstest.Sink(buf)
	m.Tag = 255
	r, old := e.Register(0, m)
	e.Invalidate(r)
	m.Tag++
	_, w := e.Register(0, m)
	if w.Key != old.Key-255 || w.Key == 0 {
		t.Errorf("key %#x follows %#x", w.Key, old.Key)
	}
	p.send(writeSeg(old.Key, w.Base, junk))
	p.expectTerminate("1100")
	wantCause(t, e, "invalid STag")
	wantSame(t, "memory", buf, make([]byte, len(junk)))
}

func TestMapAloneGrantsNothing(t *testing.T) {
	e, p := connected(t, testSide())
	_, w := e.Map(0, verbstest.Source(junk))
	p.send(readSeg(1, w.Key, w.Base, w.Len))
	p.expectTerminate("0100")
}

func TestChainRunsInOrder(t *testing.T) {
	e, p := connected(t, testSide())
	previous, old := e.Register(0, verbstest.Source(junk))
	r, w := e.Map(1, verbstest.Source(rampBlock()))
	e.Do(verbs.WR{Op: verbs.OpInvalidate, Region: previous}, verbs.WR{Op: verbs.OpRegister, Region: r}, verbstest.Send(nil))
	p.expect(framed(sendSeg(1, nil)))
	wantSame(t, "the new window", p.fetch(w), rampBlock())
	p.send(readSeg(2, old.Key, old.Base, 1))
	p.expectTerminate("0100")
	e.WantNothing()
}

func TestUnsignalledFailureNamesItsID(t *testing.T) {
	e, _ := connected(t, testSide())
	e.Do(verbs.WR{Op: verbs.OpSend, ID: 41}, verbs.WR{Op: verbs.OpInvalidate, Region: e.Regions()[0], ID: 42})
	wantCause(t, e, "work request 42 failed")
}

func TestOneKeyCoversDataAndTuples(t *testing.T) {
	wire := append(rampBlock(), rampTuple...)
	t.Run("insert", func(t *testing.T) {
		e, p := connected(t, testSide())
		_, w := e.Register(0, protected(verbstest.Source(rampBlock())))
		wantSame(t, "the wire", p.fetch(w), wire)
	})
	t.Run("pass, cut inside the tuple", func(t *testing.T) {
		e, p := connected(t, testSide())
		m := protected(verbstest.Sink(make([]byte, 100), make([]byte, 412)))
		m.Signature.Memory, m.Tuples = pi.Separate, make([]byte, 8)
		r, w := e.Register(0, m)
		p.send(more(writeSeg(w.Key, 0, wire[:513])), writeSeg(w.Key, 513, wire[513:]), invalidateSeg(1, w.Key))
		e.NextMessage()
		if got, want := r.Finish(), (verbs.Status{Filled: 520, PI: pi.Result{Verified: 1}}); got != want {
			t.Errorf("status %+v, want %+v", got, want)
		}
		wantSame(t, "the data", bytes.Join(m.Data, nil), rampBlock())
		wantSame(t, "the tuples", m.Tuples, rampTuple)
	})
	t.Run("strip a bad tuple", func(t *testing.T) {
		e, p := connected(t, testSide())
		r, w := e.Register(0, protected(verbstest.Sink(make([]byte, 512))))
		p.send(writeSeg(w.Key, 0, with(wire, 512, "4f11")), invalidateSeg(1, w.Key))
		e.NextMessage()
		if got, want := r.Finish().PI.First, (pi.Mismatch{Field: pi.FieldGuard, Expected: 0x4f10, Actual: 0x4f11}); got != want {
			t.Errorf("mismatch %+v, want %+v", got, want)
		}
	})
}

func TestSignatureLengthCountsWireBytes(t *testing.T) {
	e, p := connected(t, testSide())
	_, w := e.Register(0, protected(verbstest.Source(make([]byte, 300*512))))
	if w.Len != 300*520 || w.Mapped != 300*512 {
		t.Errorf("window %+v", w)
	}
	wantSame(t, "the last tuple", p.fetch(w)[w.Len-8:], unhex("0000 0000 %08x", 8+299))
	p.send(readSeg(2, w.Key, w.Base+1, w.Len))
	p.expectTerminate("0101")
}

func TestMapFromOffset(t *testing.T) {
	e, p := connected(t, testSide())
	m := verbstest.Source([]byte("skip:one "), []byte("two "), nil, []byte("three"))
	m.Offset = 5
	_, w := e.Register(0, m)
	wantSame(t, "the window", p.fetch(w), []byte("one two three"))
}

func TestMapReportsWhereItStopped(t *testing.T) {
	side := testSide()
	side.Config.RegionLen = 8
	e, p := connected(t, side)
	m := verbstest.Source([]byte("-one "), []byte("two three"), []byte("four"))
	m.Offset = 1
	_, w := e.Register(0, m)
	if w.Mapped != 8 || len(m.Data[1]) != 9 {
		t.Errorf("window %+v of %q", w, m.Data)
	}
	wantSame(t, "the window", p.fetch(w), []byte("one two "))
	p.send(readSeg(2, w.Key, w.Base, 9))
	p.expectTerminate("0101")
}

func TestReadWithInvalidateClosesTheSink(t *testing.T) {
	e, p := connected(t, testSide())
	buf := make([]byte, len(junk))
	r, w := e.Register(0, verbstest.Sink(buf))
	wr := readWR(r, 1)
	wr.Op = verbs.OpReadInvalidate
	e.Do(wr)
	p.expect(ourRead(1, w))
	p.send(more(responseSeg(w.Key, w.Base, junk[:3])), responseSeg(w.Key, w.Base+3, junk[3:]))
	e.WantCompleted(1)
	p.send(writeSeg(w.Key, w.Base, []byte{0}))
	p.expectTerminate("1100")
	wantSame(t, "memory", buf, junk)
}

func TestBaseIsTheRegionsOwn(t *testing.T) {
	e, _ := connected(t, testSide())
	_, a := e.Map(0, verbstest.Source(junk))
	_, b := e.Map(0, verbstest.Source(huge))
	if a.Base == 0 || a.Base != b.Base {
		t.Errorf("two buffers have the bases %#x and %#x, want the same and not 0", a.Base, b.Base)
	}
	if _, w := e.Map(0, protected(verbstest.Source(rampBlock()))); w.Base != 0 {
		t.Errorf("a signature region has the base %#x", w.Base)
	}
}

func TestFullQueueRefusesThePost(t *testing.T) {
	e, p := connected(t, testSide())
	r, _ := e.Map(0, verbstest.Source(junk))
	chain := slices.Repeat([]verbs.WR{{Op: verbs.OpRegister, Region: r}, {Op: verbs.OpInvalidate, Region: r}}, 8)
	if err := e.Post(chain); err != nil {
		t.Fatal(err)
	}
	if e.Post([]verbs.WR{verbstest.Send(nil)}) == nil {
		t.Error("a queue of 16 took a 17th request")
	}
	wantCause(t, e, "full")
	_ = p.expectEnd()
}

func TestCreditsReturnWithoutASignal(t *testing.T) {
	e, p := connected(t, testSide())
	r, w := e.Register(0, verbstest.Sink(make([]byte, 1)))
	e.Do(readWR(r, 0)) // even behind a Read that is never answered
	p.expect(ourRead(1, w))
	for round := range uint32(20) {
		e.Do(slices.Repeat([]verbs.WR{verbstest.Send(junk)}, 16)...)
		for i := range uint32(16) {
			p.expect(framed(sendSeg(round*16+i+1, junk)))
		}
	}
	e.WantNothing()
}

func TestFailedRegistrationEndsTheLink(t *testing.T) {
	e, p := connected(t, testSide())
	r, _ := e.Register(0, verbstest.Source(junk))
	e.Do(verbs.WR{Op: verbs.OpRegister, Region: r}, signalled(verbstest.Send(nil), 1))
	wantCause(t, e, "valid already")
	e.WantNothing()
	_ = p.expectEnd()
	if err := e.Post([]verbs.WR{{Op: verbs.OpInvalidate, Region: r}}); !errors.Is(err, e.Cause()) {
		t.Errorf("Post: %v, want the cause", err)
	}
}

func TestMapRefusesWhatCannotWork(t *testing.T) {
	e, _ := connected(t, testSide())
	list := [][]byte{rampBlock()}
	for name, m := range map[string]verbs.Mapping{
		"remote write alone":  {Data: list, Access: verbs.RemoteWrite},
		"signature both ways": protected(verbs.Mapping{Data: list, Access: verbs.LocalWrite | verbs.RemoteRead}),
		"no bytes":            {Data: list, Offset: 512},
		"offset too large":    {Data: list, Offset: 513},
	} {
		if w, err := e.Regions()[0].Map(&m); err == nil {
			t.Errorf("%s gave the window %+v", name, w)
		}
	}
}

func TestUnreachableIsToldApart(t *testing.T) {
	// A port that is bound, so that it stays ours, but does not listen.
	fd := must(syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0))
	defer syscall.Close(fd)
	if err := syscall.Bind(fd, &syscall.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}}); err != nil {
		t.Fatal(err)
	}
	addr := fmt.Sprint("127.0.0.1:", must(syscall.Getsockname(fd)).(*syscall.SockaddrInet4).Port)
	expired, cancel := context.WithTimeout(t.Context(), 0)
	defer cancel()
	for ctx, want := range map[context.Context]error{t.Context(): syscall.ECONNREFUSED, expired: context.DeadlineExceeded} {
		if _, err := (Provider{}).Resolve(ctx, addr); !errors.Is(err, verbs.ErrUnreachable) || !errors.Is(err, want) {
			t.Errorf("Resolve: %v, want ErrUnreachable and %v", err, want)
		}
	}
	if _, err := (Provider{}).Resolve(t.Context(), "127.0.0.1"); err == nil || errors.Is(err, verbs.ErrUnreachable) {
		t.Errorf("Resolve without a port: %v, want an error that no retry follows", err)
	}
}

func TestDepthsAreClampedBeforeNarrowing(t *testing.T) {
	for depth, want := range map[int]string{
		-1: "0000 0000", 0: "0000 0000", 1: "0001 0001", 100: "0040 0064",
		256: "0080 0080", 0x3fff: "0080 0080", 1 << 16: "0080 0080",
	} {
		e, p := resolved(t, testSide())
		wait := e.Start(verbs.Params{IRD: depth, ORD: depth})
		p.expect(unhex(reqHex+"50 02 0004 %s", want))
		p.Close()
		_ = wait()
	}
}

func TestIPv4AndIPv6WithZones(t *testing.T) {
	for _, host := range []string{"127.0.0.1", "::1", "::1%lo"} {
		l := verbstest.Listen(t, Provider{}, net.JoinHostPort(host, "0"))
		addr := l.Addr().(*net.TCPAddr)
		e := verbstest.Resolve(t, Provider{}, net.JoinHostPort(host, fmt.Sprint(addr.Port)))
		if local := e.LocalAddr().(*net.TCPAddr); !local.IP.Equal(addr.IP) {
			t.Errorf("the route to %v starts at %v", addr, local)
		}
		client, server := verbstest.Join(t, e, l, testSide(), testSide())
		client.Do(verbstest.Send(junk))
		wantSame(t, host, server.NextMessage().Data, junk)
	}
}

func TestEverySendFindsAReceive(t *testing.T) {
	side := testSide()
	side.Config.Receives = 1
	e, p := connected(t, side)
	var burst [][]byte
	for n := range 1000 { // more than the receive buffer holds
		burst = append(burst, sendSeg(uint32(n+1), verbstest.Pattern(n)))
	}
	p.send(burst...)
	for n := range 1000 {
		wantSame(t, "a message", e.NextMessage().Data, verbstest.Pattern(n))
	}
}
