package iwarp

import (
	"math"
	"slices"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/iserctl/iserctl/internal/testkit/verbstest"
	"github.com/iserctl/iserctl/internal/wire/sock"
	"github.com/iserctl/iserctl/verbs"
)

func TestAllFourSendsAreAccepted(t *testing.T) {
	e, p := connected(t, testSide())
	_, a := e.Register(0, verbstest.Source(huge))
	_, b := e.Register(1, verbstest.Source(huge))
	p.send(with(invalidateSeg(1, a.Key), 1, "43"), with(invalidateSeg(2, a.Key), 1, "45"),
		invalidateSeg(3, a.Key), with(invalidateSeg(4, b.Key), 1, "46"))
	for i, want := range []verbs.Key{0, 0, a.Key, b.Key} {
		if got := e.NextMessage().Invalidated; got != want {
			t.Errorf("Send %d invalidated %#x, want %#x", i+1, got, want)
		}
	}
}

func TestEmptyTransfersNeedNoKey(t *testing.T) {
	_, p := connected(t, testSide())
	p.send(writeSeg(0xdead, math.MaxUint64, nil), readSeg(1, 0xdead, math.MaxUint64, 0))
	p.expect(framed(responseSeg(peerKey, peerAddr, nil)))
}

func TestLongSendIsCutAndJoined(t *testing.T) {
	e, p := connected(t, testSide())
	msg := verbstest.Pattern(70000)
	wr := verbstest.Send(msg)
	wr.RemoteKey = peerKey
	e.Do(wr)
	p.expect(framed(
		append(unhex("0144 abcdef01 00000000 00000001 00000000"), msg[:64748]...),
		append(unhex("4144 abcdef01 00000000 00000001 0000fcec"), msg[64748:]...)))

	// The longest segment there is, and a tagged message in between.
	p.send(more(sendSeg(1, msg[:65517])), writeSeg(1, 0, nil), with(sendSeg(1, msg[65517:]), 14, "0000ffed"), sendSeg(2, junk))
	wantSame(t, "the long Send", e.NextMessage().Data, msg)
	wantSame(t, "the next", e.NextMessage().Data, junk)
}

func TestMSNWrapsToZero(t *testing.T) {
	e, p := resolved(t, testSide())
	c := e.Conn.(*conn)
	c.tx.msn[queueSend], c.rx.msn[queueSend] = math.MaxUint32-1, math.MaxUint32-1
	p.welcome(e, testSide())
	for _, msn := range []uint32{math.MaxUint32, 0, 1} {
		e.Do(verbstest.Send(junk))
		p.expect(framed(sendSeg(msn, junk)))
		p.send(sendSeg(msn, junk))
		e.NextMessage()
	}
}

func TestMessagesFollowOneAnotherWhole(t *testing.T) {
	e, p := connected(t, testSide())
	data := verbstest.Pattern(12<<20 + 1) // more than the sockets hold
	_, w := e.Register(0, verbstest.Source(data))
	e.Do(writeWR(data), writeWR(data[1:]), verbstest.Send(junk))
	p.send(readSeg(1, w.Key, w.Base, w.Len), readSeg(2, w.Key, w.Base+5, 3), sendSeg(1, nil))
	e.NextMessage()
	e.Nudge()
	wantSame(t, "the first Write", p.tagged(0), data)
	// Read Responses keep their order, and take turns with long work.
	wantSame(t, "the first Read", p.tagged(2), data)
	p.expect(unhex(emptyWriteHex))
	wantSame(t, "the second Write", p.tagged(0), data[1:])
	wantSame(t, "the second Read", p.tagged(2), data[5:8])
	p.expect(framed(sendSeg(1, junk)))
}

func TestReadsWaitForORDAndWorkForItsFence(t *testing.T) {
	e, p := connected(t, testSide())
	var windows []verbs.Window
	var chain []verbs.WR
	for i := range 3 {
		r, w := e.Register(i, verbstest.Sink(make([]byte, len(junk))))
		windows, chain = append(windows, w), append(chain, readWR(r, uint64(i+1)))
	}
	fenced := signalled(verbstest.Send(nil), 5)
	fenced.Fence = true
	e.Do(append(chain, signalled(verbstest.Send(nil), 4), fenced)...)
	// A Nudge passes work that waits, so it shows that nothing else has left.
	quiet := func() {
		t.Helper()
		e.WantNothing()
		e.Nudge()
		p.expect(unhex(emptyWriteHex))
	}
	answer := func(i int) { p.send(responseSeg(windows[i].Key, windows[i].Base, junk)) }

	p.expect(append(ourRead(1, windows[0]), ourRead(2, windows[1])...))
	quiet()
	answer(0)
	e.WantCompleted(1)
	p.expect(append(ourRead(3, windows[2]), framed(sendSeg(1, nil))...))
	answer(1)
	e.WantCompleted(2)
	quiet()
	answer(2)
	e.WantCompleted(3, 4, 5)
	p.expect(framed(sendSeg(2, nil)))
}

// The peer answers the Sends, so they are not outstanding, but it withholds a Read.
func TestWorkWaitsForRoomToComplete(t *testing.T) {
	e, p := connected(t, testSide())
	r, w := e.Register(0, verbstest.Sink(make([]byte, len(junk))))
	e.Do(readWR(r, 0))
	n := uint32(e.Conn.(*conn).completions.capacity + 1)
	for id := range n {
		e.Do(signalled(verbstest.Send(nil), uint64(id)))
	}
	p.expect(ourRead(1, w))
	p.send(responseSeg(w.Key, w.Base, junk))
	for id := range n {
		e.WantCompleted(uint64(id))
		p.expect(framed(sendSeg(id+1, nil)))
	}
}

type countedWrites struct {
	syscall.RawConn
	n atomic.Int32
}

func (c *countedWrites) Write(f func(uintptr) bool) error {
	c.n.Add(1)
	return c.RawConn.Write(f)
}

func (c *countedWrites) Control(f func(uintptr)) error {
	c.n.Add(1) // a write that does not wait
	return c.RawConn.Control(f)
}

func TestBatchIsAnsweredInOneSystemCall(t *testing.T) {
	side, h := testSide(), verbstest.NewRecorder(t)
	side.Handler = h
	e, p := resolved(t, side)
	c := e.Conn.(*conn)
	writes := &countedWrites{RawConn: c.raw}
	c.sock = sock.Wrap(writes, nil)
	h.OnReceived = func([]byte, verbs.Key) error { return e.Post([]verbs.WR{signalled(writeWR(junk), 1)}) }
	h.OnCompleted = func(uint64) { _ = e.Post([]verbs.WR{verbstest.Send(nil)}) }
	h.OnBatchEnd = e.Kick
	p.welcome(e, side)
	before := writes.n.Load()

	p.send(sendSeg(1, nil), readSeg(1, 0, 0, 0), sendSeg(2, nil))
	write := writeSeg(peerKey, peerAddr, junk)
	p.expect(framed(write, write, responseSeg(peerKey, peerAddr, nil), sendSeg(1, nil), sendSeg(2, nil)))
	if n := writes.n.Load() - before; n != 1 {
		t.Errorf("it took %d writes", n)
	}
}

func TestReceiverGoesOnWhileThePeerDoesNotRead(t *testing.T) {
	e, p := connected(t, testSide())
	_, w := e.Register(0, verbstest.Source(huge))
	r, sink := e.Register(1, verbstest.Sink(make([]byte, len(junk))))
	e.Do(readWR(r, 1))
	p.expect(ourRead(1, sink))
	p.send(readSeg(1, w.Key, w.Base, w.Len))
	p.take(1)
	for msn := range uint32(100) {
		p.send(sendSeg(msn+1, junk))
		e.NextMessage()
	}
	p.send(responseSeg(sink.Key, sink.Base, junk))
	e.WantCompleted(1)
}

func TestBadWorkEndsTheLink(t *testing.T) {
	other, _ := connected(t, testSide())
	for text, chain := range map[string]func(e *verbstest.End) verbs.WR{
		"unknown operation":  func(*verbstest.End) verbs.WR { return verbs.WR{} },
		"needs a region":     func(*verbstest.End) verbs.WR { return verbs.WR{Op: verbs.OpRead, Local: [][]byte{junk}} },
		"of this connection": func(*verbstest.End) verbs.WR { return verbs.WR{Op: verbs.OpRegister, Region: other.Regions()[0]} },
		"5 elements": func(*verbstest.End) verbs.WR {
			return verbs.WR{Op: verbs.OpWrite, Local: slices.Repeat([][]byte{junk}, 5)}
		},
		"not mapped": func(e *verbstest.End) verbs.WR { return verbs.WR{Op: verbs.OpRegister, Region: e.Regions()[0]} },
		"not registered": func(e *verbstest.End) verbs.WR {
			r, _ := e.Map(0, verbstest.Source(junk))
			return verbs.WR{Op: verbs.OpWrite, Region: r}
		},
		"needs remote write access": func(e *verbstest.End) verbs.WR {
			r, _ := e.Register(0, verbs.Mapping{Data: [][]byte{huge}, Access: verbs.LocalWrite})
			return readWR(r, 0)
		},
		"signature is inbound": func(e *verbstest.End) verbs.WR {
			r, _ := e.Register(0, protected(verbstest.Sink(make([]byte, 512))))
			return verbs.WR{Op: verbs.OpWrite, Region: r}
		},
	} {
		t.Run(text, func(t *testing.T) {
			e, p := connected(t, testSide())
			_ = e.Post([]verbs.WR{chain(e)})
			e.Kick()
			wantCause(t, e, text)
			_ = p.expectEnd()
		})
	}
}

func TestReadNeedsAnORD(t *testing.T) {
	side := testSide()
	side.Params.ORD = 0
	e, _ := connected(t, side)
	r, _ := e.Register(0, verbstest.Sink(make([]byte, 1)))
	e.Do(readWR(r, 1))
	wantCause(t, e, "no RDMA Reads")
}
