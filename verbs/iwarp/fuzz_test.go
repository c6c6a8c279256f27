package iwarp

import (
	"bytes"
	"fmt"
	"reflect"
	"slices"
	"testing"
	"testing/iotest"

	"github.com/iserctl/iserctl/internal/testkit/verbstest"
	"github.com/iserctl/iserctl/verbs"
)

func FuzzFrame(f *testing.F) {
	f.Add(unhex(reqHex + "50 02 0008 0080 0001 80000000"))
	f.Add(unhex(reqHex + "d0 02 0004 ffff ffff 00"))
	f.Add(unhex(reqHex + "10 01 0001 80"))
	f.Fuzz(func(t *testing.T, b []byte) {
		in := bytes.NewReader(b)
		frame, err := readFrame(in, requestKey)
		slow, slowErr := readFrame(iotest.OneByteReader(bytes.NewReader(b)), requestKey)
		if (err == nil) != (slowErr == nil) || !reflect.DeepEqual(frame, slow) {
			t.Fatalf("at once: %+v, %v; byte by byte: %+v, %v", frame, err, slow, slowErr)
		}
		if err != nil {
			return
		}
		encoded := frame.encode(requestKey)
		again, err := readFrame(bytes.NewReader(encoded), requestKey)
		if err != nil || !reflect.DeepEqual(frame, again) || len(encoded) != len(b)-in.Len() {
			t.Fatalf("%+v from %d bytes came back as %+v from %d: %v", frame, len(b)-in.Len(), again, len(encoded), err)
		}
	})
}

// The keys of a bench's regions.
const (
	benchSink verbs.Key = (1 + iota) << 8
	benchSource
	benchSigned
	benchReadSink
)

func benchBase(key verbs.Key) uint64 { return uint64(key) << 32 }

// outcome is all that a stream did to a bench.
type outcome struct {
	Events       []string
	Memory, Sent []byte
	Cause        string
}

func (o *outcome) Completed(id uint64) { o.Events = append(o.Events, fmt.Sprint(id)) }
func (o *outcome) BatchEnd()           {}
func (o *outcome) Closed(error)        {}

func (o *outcome) Received(msg []byte, key verbs.Key) error {
	o.Events = append(o.Events, fmt.Sprintf("%x %x", msg, key))
	return nil
}

// bench is a connection without goroutines, whose reads the test cuts.
type bench struct {
	endpoint *endpoint
	memory   []byte
}

func newBench(t testing.TB) *bench {
	l := verbstest.Listen(t, Provider{}, loopback)
	e := verbstest.Resolve(t, Provider{}, l.Addr().String())
	t.Cleanup(e.Reject)
	return &bench{e.(*endpoint), verbstest.Pattern(2000)}
}

// play feeds each piece as one read to a new connection with one Read outstanding.
func (b *bench) play(t *testing.T, pieces ...[]byte) *outcome {
	o := &outcome{Memory: bytes.Clone(b.memory)}
	c := must(newConn(b.endpoint, verbs.Config{SendQueue: 8, ReceiveLen: 1 << 16, Regions: 4, RegionLen: 2000}, o))
	c.phase, c.token, c.mayTransmit, c.ird, c.ord = running, tokenWriter, true, 4, 4
	c.keys.first = 1
	var chain []verbs.WR
	for i, m := range []verbs.Mapping{
		verbstest.Sink(o.Memory[100:150], o.Memory[150:200]),
		verbstest.Source(o.Memory[200:300]),
		protected(verbstest.Sink(o.Memory[300:1324])),
		verbstest.Sink(o.Memory[1400:1410]),
	} {
		c.keys.regions[i].index = uint32(1 + i)
		must(c.regions[i].Map(&m))
		chain = append(chain, verbs.WR{Op: verbs.OpRegister, Region: c.regions[i]})
	}
	if err := c.Post(append(chain, readWR(c.regions[3], 1))); err != nil {
		t.Fatal(err)
	}
	stage := func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.stage()
	}
	stage()
	for _, piece := range pieces {
		for len(piece) > 0 && !c.dead.Load() {
			n := copy(c.rx.buf[c.rx.end:], piece)
			if n == 0 {
				t.Fatal("the receive buffer has no room")
			}
			c.rx.consume(n)
			piece = piece[n:]
		}
	}
	stage()
	o.Sent, o.Cause = c.tx.buf[:c.tx.staged], fmt.Sprint(c.cause)
	for _, r := range c.regions {
		o.Events = append(o.Events, fmt.Sprint(r.Finish()))
	}
	for _, span := range [][2]int{{0, 100}, {200, 300}, {1324, 1400}, {1410, 2000}} {
		wantSame(t, "memory outside the sinks", o.Memory[span[0]:span[1]], b.memory[span[0]:span[1]])
	}
	return o
}

func (o *outcome) wantEqual(t *testing.T, want *outcome) {
	t.Helper()
	if !reflect.DeepEqual(o, want) {
		t.Fatalf("the cuts changed the outcome: %s %.20q, want %s %.20q", o.Cause, o.Events, want.Cause, want.Events)
	}
}

// conversation has a segment of each kind, with each length of pad.
func conversation() [][]byte {
	return [][]byte{
		writeSeg(benchSink, benchBase(benchSink)+45, junk),
		more(sendSeg(1, junk[:1])),
		readSeg(1, benchSource, benchBase(benchSource)+1, 7),
		with(sendSeg(1, junk[:3]), 17, "01"),
		more(responseSeg(benchReadSink, benchBase(benchReadSink), junk[:4])),
		responseSeg(benchReadSink, benchBase(benchReadSink)+4, junk[4:]),
		writeSeg(benchSigned, 510, junk),
		invalidateSeg(2, benchSink),
	}
}

func TestStreamMayBeCutAnywhere(t *testing.T) {
	b, stream := newBench(t), framed(conversation()...)
	whole := b.play(t, stream)
	if whole.Cause != "<nil>" || !slices.Equal(whole.Events[:3], []string{"eeeeeeee 0", "1", " 100"}) {
		t.Fatalf("the whole stream gave %s %q", whole.Cause, whole.Events)
	}
	if !bytes.HasSuffix(whole.Sent, framed(responseSeg(peerKey, peerAddr, b.memory[201:208]))) {
		t.Errorf("we sent %x", whole.Sent)
	}
	for at := range stream {
		b.play(t, stream[:at], stream[at:]).wantEqual(t, whole)
	}
	b.play(t, slices.Collect(slices.Chunk(stream, 1))...).wantEqual(t, whole)
}

func TestFPDUsMayStraddleTheBuffersEnd(t *testing.T) {
	var segs [][]byte
	for i, n := range []int{65517, 65517, 65517, 65493, 1, 65517, 30000, 65517, 65517, 65517, 65517, 2} {
		segs = append(segs, sendSeg(uint32(i+1), verbstest.Pattern(n)))
	}
	b, stream := newBench(t), framed(segs...)
	whole := b.play(t, stream)
	for i, seg := range segs {
		if whole.Events[i] != fmt.Sprintf("%x 0", seg[18:]) {
			t.Fatalf("Send %d is wrong; the cause is %s", i+1, whole.Cause)
		}
	}
	for _, size := range []int{1021, 65543, 65545, 262145} {
		b.play(t, slices.Collect(slices.Chunk(stream, size))...).wantEqual(t, whole)
	}
}

// FuzzReceiver reads its input as segments, each behind a length byte, and gives
// them good CRCs. The raw tail follows them.
func FuzzReceiver(f *testing.F) {
	var all []byte
	for _, seg := range append(conversation(), unhex("4147 00000000 00000002 00000001 00000000 11000000")) {
		entry := append([]byte{byte(len(seg))}, seg...)
		all = append(all, entry...)
		f.Add(entry, unhex(emptyWriteHex), uint8(0))
	}
	f.Add(all, []byte{}, uint8(6))
	b := newBench(f)
	f.Fuzz(func(t *testing.T, segs, tail []byte, cut uint8) {
		var stream []byte
		for len(segs) > 0 {
			end := min(1+int(segs[0]), len(segs))
			stream, segs = append(stream, framed(segs[1:end])...), segs[end:]
		}
		stream = append(stream, tail...)
		b.play(t, slices.Collect(slices.Chunk(stream, int(cut)+1))...).wantEqual(t, b.play(t, stream))
	})
}
