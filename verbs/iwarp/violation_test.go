package iwarp

import (
	"bytes"
	"io"
	"math"
	"slices"
	"testing"

	"github.com/iserctl/iserctl/internal/testkit/verbstest"
	"github.com/iserctl/iserctl/verbs"
)

// scene is a connection with windows of 100 bytes in one buffer.
type scene struct {
	*verbstest.End
	peer                      *peer
	memory                    []byte
	sink, source, local, dead verbs.Window
}

func newScene(t *testing.T) *scene {
	side := testSide()
	side.Config.ReceiveLen = 100
	s := &scene{memory: verbstest.Pattern(600)}
	s.End, s.peer = connected(t, side)
	sink := verbstest.Sink(s.memory[100:200])
	sink.Tag = 7
	_, s.sink = s.Register(0, sink)
	_, s.source = s.Register(1, verbstest.Source(s.memory[200:300]))
	_, s.local = s.Register(2, verbs.Mapping{Data: [][]byte{s.memory[300:400]}, Access: verbs.LocalWrite})
	dead := verbstest.Sink(s.memory[400:500])
	dead.Access |= verbs.RemoteRead
	r, w := s.Register(3, dead)
	// It is not finished, so only the key's state stands in the way.
	s.Do(verbs.WR{Op: verbs.OpInvalidate, Region: r, Signal: true})
	s.WantCompleted(0)
	s.dead = w
	return s
}

// refused sends a stream with a good Write and a good Send behind it, and checks
// that the link ends with that code and that none of it had any effect.
func (s *scene) refused(t *testing.T, stream []byte, code string) (rest []byte) {
	t.Helper()
	s.peer.put(slices.Concat(stream, framed(writeSeg(s.sink.Key, s.sink.Base, junk), sendSeg(1, nil))))
	rest = s.peer.expectTerminate(code)
	wantCause(t, s.End, "iWARP error from the peer")
	s.WantNothing()
	wantSame(t, "memory", s.memory, verbstest.Pattern(600))
	return rest
}

var junk = bytes.Repeat([]byte{0xee}, 10)

func TestBadSegmentGetsItsTerminate(t *testing.T) {
	for _, tc := range []struct {
		name, code string
		seg        func(s *scene) []byte
	}{
		{"Write with key 0", "1100", func(s *scene) []byte { return writeSeg(0, s.sink.Base, junk) }},
		{"Write below the table", "1100", func(s *scene) []byte { return writeSeg(s.sink.Key-0x100, s.sink.Base, junk) }},
		{"Write above the table", "1100", func(s *scene) []byte { return writeSeg(s.dead.Key+0x100, s.sink.Base, junk) }},
		{"Write with a dead key", "1100", func(s *scene) []byte { return writeSeg(s.dead.Key, s.dead.Base, junk) }},
		{"Write with an old tag", "1100", func(s *scene) []byte { return writeSeg(s.sink.Key-1, s.sink.Base, junk) }},
		{"Write before the window", "1101", func(s *scene) []byte { return writeSeg(s.sink.Key, s.sink.Base-1, junk) }},
		{"Write behind the window", "1101", func(s *scene) []byte { return writeSeg(s.sink.Key, s.sink.Base+91, junk) }},
		{"Write 4 GiB further", "1101", func(s *scene) []byte { return writeSeg(s.sink.Key, s.sink.Base+1<<32, junk) }},
		{"Write that wraps", "1103", func(s *scene) []byte { return writeSeg(s.sink.Key, math.MaxUint64-4, junk) }},
		{"Write to a source", "0102", func(s *scene) []byte { return writeSeg(s.source.Key, s.source.Base, junk) }},
		{"Write to a local region", "0102", func(s *scene) []byte { return writeSeg(s.local.Key, s.local.Base, junk) }},
		{"Read Response to no Read", "0206", func(s *scene) []byte { return responseSeg(s.sink.Key, s.sink.Base, junk) }},

		{"Read with key 0", "0100", func(s *scene) []byte { return readSeg(1, 0, s.source.Base, 10) }},
		{"Read with a dead key", "0100", func(s *scene) []byte { return readSeg(1, s.dead.Key, s.dead.Base, 10) }},
		{"Read with another tag", "0100", func(s *scene) []byte { return readSeg(1, s.source.Key+1, s.source.Base, 10) }},
		{"Read before the window", "0101", func(s *scene) []byte { return readSeg(1, s.source.Key, s.source.Base-1, 10) }},
		{"Read behind the window", "0101", func(s *scene) []byte { return readSeg(1, s.source.Key, s.source.Base, 101) }},
		{"Read of 4 GiB", "0101", func(s *scene) []byte { return readSeg(1, s.source.Key, s.source.Base, math.MaxUint32) }},
		{"Read that wraps", "0104", func(s *scene) []byte { return readSeg(1, s.source.Key, math.MaxUint64-4, 10) }},
		{"Read whose sink wraps", "0104", func(s *scene) []byte {
			return with(readSeg(1, s.source.Key, s.source.Base, 10), 22, "ffffffffffffffff")
		}},
		{"Read from a sink", "0102", func(s *scene) []byte { return readSeg(1, s.sink.Key, s.sink.Base, 10) }},
		{"Read with MSN 2", "1203", func(*scene) []byte { return readSeg(2, 0, 0, 0) }},
		{"Read on queue 0", "1201", func(*scene) []byte { return with(readSeg(1, 0, 0, 0), 9, "00") }},
		{"Read at an offset", "1204", func(*scene) []byte { return with(readSeg(1, 0, 0, 0), 17, "04") }},
		{"Read too long", "1205", func(*scene) []byte { return append(readSeg(1, 0, 0, 0), 0) }},
		{"Read too short", "0207", func(*scene) []byte { return readSeg(1, 0, 0, 0)[:45] }},
		{"Read unfinished", "0207", func(*scene) []byte { return more(readSeg(1, 0, 0, 0)) }},

		{"Send with MSN 0", "1203", func(*scene) []byte { return sendSeg(0, junk) }},
		{"Send with MSN 2", "1203", func(*scene) []byte { return sendSeg(2, junk) }},
		{"Send on queue 3", "1201", func(*scene) []byte { return with(sendSeg(1, junk), 9, "03") }},
		{"Send at an offset", "1204", func(*scene) []byte { return with(sendSeg(1, junk), 17, "04") }},
		{"Send too long", "1205", func(*scene) []byte { return sendSeg(1, make([]byte, 101)) }},
		{"invalidate key 0", "0109", func(*scene) []byte { return invalidateSeg(1, 0) }},
		{"invalidate a dead key", "0109", func(s *scene) []byte { return invalidateSeg(1, s.dead.Key) }},
		{"invalidate an old tag", "0109", func(s *scene) []byte { return invalidateSeg(1, s.sink.Key-1) }},
		{"invalidate a local region", "0109", func(s *scene) []byte { return invalidateSeg(1, s.local.Key) }},

		{"tagged DDP version", "1104", func(s *scene) []byte { return with(writeSeg(s.sink.Key, s.sink.Base, junk), 0, "c2") }},
		{"untagged DDP version", "1206", func(*scene) []byte { return with(sendSeg(1, junk), 0, "40") }},
		{"RDMAP version", "0205", func(*scene) []byte { return with(sendSeg(1, junk), 1, "03") }},
		{"opcode 8", "0206", func(*scene) []byte { return with(sendSeg(1, junk), 1, "48") }},
		{"untagged Write", "0206", func(*scene) []byte { return with(sendSeg(1, junk), 1, "40") }},
		{"tagged Send", "0206", func(s *scene) []byte { return with(writeSeg(s.sink.Key, s.sink.Base, junk), 1, "43") }},
	} {
		t.Run(tc.name, func(t *testing.T) {
			s := newScene(t)
			seg := tc.seg(s)
			rest := s.refused(t, framed(seg), tc.code)
			flags, quoted := 0xc0, 18
			if seg[0]&0x80 != 0 {
				quoted = 14
			} else if seg[1] == 0x41 && len(seg) >= 46 {
				flags, quoted = 0xe0, 46
			}
			wantSame(t, "the quoted segment", rest, unhex("%02x 00 %04x %x", flags, len(seg), seg[:quoted]))
		})
	}
}

func TestSegmentWithoutAHeaderIsRefused(t *testing.T) {
	for _, seg := range [][]byte{nil, writeSeg(1, 0, nil)[:13], sendSeg(1, nil)[:17]} {
		wantSame(t, "the rest", newScene(t).refused(t, framed(seg), "0207"), unhex("0000"))
	}
}

func TestBadCRCOfAShortSegmentPlacesNothing(t *testing.T) {
	// The key, the payload, the pad and the CRC itself.
	for _, at := range []int{7, 20, 26, 31} {
		s := newScene(t)
		stream := framed(writeSeg(s.sink.Key, s.sink.Base, junk))
		stream[at] ^= 0x10
		wantSame(t, "the rest", s.refused(t, stream, "2002"), unhex("0000"))
	}
}

// The FPDU of RFC 5044, figure 5, whose marker we never agreed to.
func TestMarkerInTheStreamIsRefused(t *testing.T) {
	fpdu := unhex("00000000 002a 4143 00000000 00000000 00000001 00000000 %048x 52239983", 0)
	if !intact(fpdu) {
		t.Error("our CRC differs from the RFC's")
	}
	newScene(t).refused(t, fpdu, "2002")
}

func TestSendSegmentsMustAddUp(t *testing.T) {
	first := more(sendSeg(1, make([]byte, 60)))
	for code, second := range map[string][]byte{
		"1203": with(sendSeg(2, junk), 17, "3c"),
		"1204": with(sendSeg(1, junk), 17, "3d"),
		"1205": with(sendSeg(1, make([]byte, 41)), 17, "3c"),
	} {
		newScene(t).refused(t, framed(first, second), code)
	}
}

func TestMoreReadsThanIRDAreRefused(t *testing.T) {
	e, p := connected(t, testSide())
	_, w := e.Register(0, verbstest.Source(huge))
	for msn := range uint32(4) {
		p.send(readSeg(msn+1, w.Key, w.Base, w.Len))
	}
	p.send(sendSeg(1, nil))
	e.NextMessage()
	p.send(readSeg(5, w.Key, w.Base, 1))
	p.expectTerminate("1202")
	wantCause(t, e, "more than 4")
}

func TestSinkTakesOnlyTheResponseThatIsDue(t *testing.T) {
	whole := make([]byte, 100)
	for _, tc := range []struct {
		name, code string
		seg        func(first, second verbs.Window) []byte
	}{
		{"the later Read first", "1100", func(_, w verbs.Window) []byte { return responseSeg(w.Key, w.Base, whole) }},
		{"with a gap", "1101", func(w, _ verbs.Window) []byte { return responseSeg(w.Key, w.Base+90, junk) }},
		{"too long", "1101", func(w, _ verbs.Window) []byte { return responseSeg(w.Key, w.Base, append(whole, 0)) }},
		{"too short", "0207", func(w, _ verbs.Window) []byte { return responseSeg(w.Key, w.Base, junk) }},
		{"empty", "0207", func(w, _ verbs.Window) []byte { return responseSeg(w.Key, w.Base, nil) }},
		{"a Write", "0102", func(w, _ verbs.Window) []byte { return writeSeg(w.Key, w.Base, whole) }},
	} {
		t.Run(tc.name, func(t *testing.T) {
			s := newScene(t)
			r, w := s.Register(3, verbstest.Sink(s.memory[400:500]))
			s.Do(readWR(s.Regions()[0], 1), readWR(r, 2))
			s.peer.expect(append(ourRead(1, s.sink), ourRead(2, w)...))
			s.refused(t, framed(tc.seg(s.sink, w)), tc.code)
		})
	}
}

func TestInvalidateCanOvertakeARead(t *testing.T) {
	s := newScene(t)
	s.Do(readWR(s.Regions()[0], 0), verbs.WR{Op: verbs.OpInvalidate, Region: s.Regions()[0], Signal: true}, verbstest.Send(nil))
	s.peer.expect(append(ourRead(1, s.sink), framed(sendSeg(1, nil))...))
	s.refused(t, framed(responseSeg(s.sink.Key, s.sink.Base, make([]byte, 100))), "1100")
}

func TestKeyInUseCannotBeInvalidated(t *testing.T) {
	t.Run("by the peer", func(t *testing.T) {
		e, p := connected(t, testSide())
		_, w := e.Register(0, verbstest.Source(huge))
		p.send(readSeg(1, w.Key, w.Base, w.Len), invalidateSeg(1, w.Key))
		p.expectTerminate("0209")
		wantCause(t, e, "under way")
		e.WantNothing()
	})
	t.Run("by us", func(t *testing.T) {
		side, h := testSide(), verbstest.NewRecorder(t)
		side.Handler = h
		e, p := resolved(t, side)
		h.OnReceived = func([]byte, verbs.Key) error {
			return e.Post([]verbs.WR{{Op: verbs.OpInvalidate, Region: e.Regions()[0], Signal: true, ID: 77}})
		}
		p.welcome(e, side)
		_, w := e.Register(0, verbstest.Source(huge))
		p.send(readSeg(1, w.Key, w.Base, w.Len), sendSeg(1, nil))
		wantCause(t, e, "request 77 failed: the peer is still reading")
		e.WantNothing()
	})
}

func TestWriteStopsWhenThePeerInvalidatesItsSource(t *testing.T) {
	e, p := connected(t, testSide())
	r, w := e.Register(0, verbstest.Source(huge))
	e.Do(verbs.WR{Op: verbs.OpWrite, Region: r, Signal: true, ID: 5})
	p.send(invalidateSeg(1, w.Key))
	e.NextMessage()
	r.Finish()
	go func() { _, _ = p.WriteTo(io.Discard) }()
	wantCause(t, e, "request 5 failed")
	e.WantNothing()
}

func TestAnyTerminateIsFatal(t *testing.T) {
	for payload, text := range map[string]string{
		"1205c000": "message too long (bytes 1205c000)",
		"21050300": "message too long (bytes 21050300)", // as siw writes it
		"02020000": "bad CRC (bytes 02020000)",
		"02060000": "unexpected opcode or IRD too small",
		"ffff0000": "unknown reason (bytes ffff0000)",
		"":         "unknown reason",
	} {
		e, p := connected(t, testSide())
		p.send(unhex("4147 00000000 00000002 00000001 00000000 %s", payload))
		wantCause(t, e, text)
		_ = p.expectEnd() // and gets no Terminate back
	}
}
