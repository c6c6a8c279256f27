package tcpwire

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"math/bits"
	"math/rand/v2"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/iserctl/iserctl/iscsi/pdu"
)

// The examples of RFC 7143, A.4.
func TestDigestsAreThoseOfTheStandard(t *testing.T) {
	read10 := pdu.Header{0: 0x01, 1: 0xc0, 16: 0x14, 22: 0x04, 27: 0x14, 31: 0x18, 32: 0x28, 40: 0x02}
	with32 := pdu.Header{0: 0x01, 7: 32}
	up, down := make([]byte, 32), make([]byte, 32)
	for i := range up {
		up[i], down[i] = byte(i), byte(31-i)
	}
	for _, tc := range []struct {
		digests Digests
		packet
		crc string
	}{
		{both, packet{header: read10}, "\x56\x3a\x96\xd9"},
		{Digests{Data: true}, packet{with32, nil, make([]byte, 32)}, "\xaa\x36\x91\x8a"},
		{Digests{Data: true}, packet{with32, nil, bytes.Repeat([]byte{0xff}, 32)}, "\x43\xab\xa8\x62"},
		{Digests{Data: true}, packet{with32, nil, up}, "\x4e\x79\xdd\x46"},
		{Digests{Data: true}, packet{with32, nil, down}, "\x5c\xdb\x3f\x11"},
		// The padding counts.
		{Digests{Data: true}, packet{pdu.Header{0: 0x01, 7: 31}, nil, down[:31]}, "\x5c\xdb\x3f\x11"},
	} {
		want := slices.Concat(tc.header[:], tc.data, make([]byte, len(tc.data)%2), []byte(tc.crc))
		c, peer, _ := connect(t)
		c.SetDigests(tc.digests)
		c.Send(&tc.header, tc.data)
		c.Close(nil)
		if got, err := io.ReadAll(peer); err != nil || !bytes.Equal(got, want) {
			t.Errorf("sent % x (error %v), want % x", got, err, want)
		}
		r, rec := socketless(tc.digests)
		if err := feed(r, want, uncut); err != nil || len(rec.got) != 1 || !bytes.Equal(rec.got[0].data, tc.data) {
			t.Errorf("% x was received as %v, error %v", want, rec.got, err)
		}
	}
}

var noise = func() []byte {
	b := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(b)
	return b
}()

func random(n int) []byte { return bytes.Clone(noise[n%1000:][:n]) }

func command(r route, ahsLen, dataLen int) packet {
	p := packet{pdu.Header{0: 0x01, 4: byte(ahsLen / 4)}, random(ahsLen), random(dataLen)}
	p.header.SetLUN(uint64(r))
	p.header.SetDataLen(dataLen)
	return p
}

var (
	anyDigests = rapid.Make[Digests]()
	anyLen     = rapid.OneOf(rapid.IntRange(0, 9), rapid.IntRange(0, 5000), rapid.IntRange(MaxBuffered-2000, MaxBuffered))
	anyCommand = rapid.Custom(func(t *rapid.T) packet {
		return command(route(rapid.IntRange(0, 2).Draw(t, "route")), 4*rapid.IntRange(0, 255).Draw(t, "ahs"), anyLen.Draw(t, "len"))
	})
)

func TestAnyCutGivesTheSamePDUs(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		d := anyDigests.Draw(t, "digests")
		packets := rapid.SliceOfN(anyCommand, 1, 6).Draw(t, "packets")
		var stream, again []byte
		for _, p := range packets {
			stream = append(stream, p.bytes(d)...)
		}
		cuts := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "cuts"), 0))
		scale := rapid.IntRange(max(bits.Len(uint(len(stream)))-6, 1), 20).Draw(t, "scale")
		r, rec := socketless(d)
		if err := feed(r, stream, func() int { return 1 + cuts.IntN(1<<cuts.IntN(scale)) }); err != nil {
			t.Fatal(err)
		}
		for _, p := range rec.got {
			again = append(again, p.bytes(d)...)
		}
		if !bytes.Equal(again, stream) {
			t.Fatalf("the %d PDUs received differ from the %d sent", len(rec.got), len(packets))
		}
	})
}

func TestNoFlippedBitIsDelivered(t *testing.T) {
	for _, route := range []route{buffered, inPlace, viewed} {
		stream := append(command(route, 4, 13).bytes(both), make([]byte, maxFraming)...)
		const headerEnd, end = 48 + 4 + 4, 48 + 4 + 4 + 16 + 4
		for bit := 8; bit < 8*end; bit++ {
			want := errDataDigest
			if bit < 8*headerEnd {
				want = errHeaderDigest
			}
			stream[bit/8] ^= 1 << (bit % 8)
			r, rec := socketless(both)
			if err := feed(r, stream, func() int { return 7 }); !errors.Is(err, want) || len(rec.got) > 0 {
				t.Errorf("route %d, bit %d: %d PDUs and error %v, want %v", route, bit, len(rec.got), err, want)
			}
			stream[bit/8] ^= 1 << (bit % 8)
		}
	}
}

func TestOneReadIsOneBatch(t *testing.T) {
	r, rec := socketless(Digests{})
	reads := 0
	check(t, feed(r, bytes.Repeat(command(inPlace, 0, 4096).bytes(Digests{}), 32), func() int { reads++; return uncut() }))
	if len(rec.got) != 32 || reads != 1 || rec.batches != 1 {
		t.Errorf("%d PDUs took %d reads and %d batches", len(rec.got), reads, rec.batches)
	}
}

func TestLargeSegmentsPassTheBufferBy(t *testing.T) {
	const size = 512 << 10
	stream := append(command(inPlace, 0, size).bytes(Digests{}), command(buffered, 0, 0).bytes(Digests{})...)
	r, rec := socketless(Digests{})
	check(t, feed(r, stream, uncut))
	direct := 0
	check(t, feed(r, bytes.Repeat(stream, 4), func() int { direct += len(r.inPlace()); return uncut() }))
	if len(rec.got) != 10 || direct < 4*(size-peekLen) {
		t.Errorf("%d PDUs, and only %d of %d bytes were read in place", len(rec.got), direct, 4*size)
	}

	var tx transmitter
	tx.init()
	tx.queue.entries = []entry{{Message: Message{Payload: inPlace.payload(stream[:size]), Segment: 8192}}}
	if tx.stage(); tx.size != size+len(tx.buf) || len(tx.buf) != size/8192*pdu.HeaderLen {
		t.Errorf("%d bytes of a batch of %d were copied", len(tx.buf), tx.size)
	}
}

func TestBadFramingIsRefusedAtTheHeader(t *testing.T) {
	for name, h := range map[string]pdu.Header{
		"too much to buffer":  {0: 0x01, 5: 0x04, 7: 0x01},
		"an AHS on a NOP-Out": {0: 0x00, 4: 1},
	} {
		r, _ := socketless(Digests{})
		if err := feed(r, append(command(buffered, 0, 0).bytes(Digests{}), h[:]...), uncut); err == nil {
			t.Errorf("%s was let through", name)
		}
	}
}

// sequence returns the data PDUs that carry p's data in segments.
func sequence(p packet, segment int, d Digests) (stream []byte) {
	be := binary.BigEndian
	for off := 0; off < len(p.data); off += segment {
		part := packet{p.header, nil, p.data[off:min(off+segment, len(p.data))]}
		be.PutUint32(part.header[36:], be.Uint32(p.header[36:])+uint32(off/segment))
		be.PutUint32(part.header[40:], be.Uint32(p.header[40:])+uint32(off))
		if off+segment < len(p.data) {
			clear(part.header[1:4])
			clear(part.header[24:28])
			clear(part.header[44:48])
		}
		stream = append(stream, part.bytes(d)...)
	}
	return stream
}

func TestAnyPartialWritesGiveTheSameStream(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var (
			tx        transmitter
			want, got []byte
			ends      []int
			payloads  [][]byte
		)
		tx.init()
		for _, p := range rapid.SliceOfN(anyCommand, 1, 6).Draw(t, "packets") {
			e := entry{ahs: p.ahs, digests: anyDigests.Draw(t, "digests"), borrowed: true}
			e.Header, e.Payload, e.ID = p.header, route(p.header.LUN()).payload(p.data), uint64(len(ends))
			if len(p.data) > 0 && rapid.Bool().Draw(t, "sequence") {
				p.header = pdu.Header(random(pdu.HeaderLen))
				p.header[4] = 0
				e.Header, e.ahs, e.Segment = p.header, nil, rapid.IntRange(512, 3000).Draw(t, "segment")
				want = append(want, sequence(p, e.Segment, e.digests)...)
			} else {
				want = append(want, p.bytes(e.digests)...)
			}
			tx.queue.entries, ends, payloads = append(tx.queue.entries, e), append(ends, len(want)), append(payloads, p.data)
		}
		cuts, reported := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "cuts"), 0)), 0
		for !tx.idle() {
			if !tx.blocked() {
				tx.stage()
			}
			n, skip := min(cuts.IntN(1<<cuts.IntN(21)), tx.size-tx.written), tx.written
			end := len(got) + n
			for _, piece := range tx.pieces {
				rest := piece[min(skip, len(piece)):]
				got, skip = append(got, rest[:min(len(rest), end-len(got))]...), max(skip-len(piece), 0)
			}
			for _, id := range tx.wrote(n) {
				clear(payloads[id]) // it is ours again
				reported++
			}
			if due, _ := slices.BinarySearch(ends, len(got)+1); reported != due {
				t.Fatalf("%d messages were reported when %d had left", reported, due)
			}
		}
		if !bytes.Equal(got, want) {
			t.Fatalf("the %d bytes sent differ from the %d expected", len(got), len(want))
		}
	})
}

// However a stream is cut, it gives the same PDUs and the same verdict.
func FuzzReceive(f *testing.F) {
	f.Add(command(inPlace, 4, 13).bytes(both), uint8(3), true, true)
	f.Add(append(command(viewed, 0, 7).bytes(Digests{}), command(buffered, 8, 5).bytes(Digests{})...), uint8(50), false, false)
	f.Fuzz(func(t *testing.T, stream []byte, cut uint8, header, data bool) {
		var results [2][]byte
		var failed [2]bool
		for i, next := range []func() int{uncut, func() int { return 1 + int(cut) }} {
			r, rec := socketless(Digests{header, data})
			failed[i] = feed(r, stream, next) != nil
			for _, p := range rec.got {
				results[i] = append(results[i], p.bytes(Digests{})...)
			}
		}
		if failed[0] != failed[1] || !bytes.Equal(results[0], results[1]) {
			t.Errorf("whole: % x, failed %v; cut: % x, failed %v", results[0], failed[0], results[1], failed[1])
		}
	})
}
