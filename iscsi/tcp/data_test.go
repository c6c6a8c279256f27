package tcp

import (
	"bytes"
	"slices"
	"testing"

	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/pdu"
	"github.com/iserctl/iserctl/pi"
)

var smallBursts = iscsi.Keys{"MaxRecvDataSegmentLength": "514", "FirstBurstLength": "1200", "MaxBurstLength": "2048"}

func withAndWithoutDigests(t *testing.T, test func(t *testing.T, digests iscsi.Keys)) {
	t.Run("plain", func(t *testing.T) { test(t, nil) })
	t.Run("digests", func(t *testing.T) { test(t, bothDigests) })
}

func unsolicited(flags byte, sn, off uint32, data []byte) packet {
	return lay(0x05, flags, words{16: tag, 20: 0xffffffff, 28: expStatSN, 36: sn, 40: off}, data)
}

func solicited(flags byte, ttt, sn, off uint32, data []byte) packet {
	return lay(0x05, flags, words{8: lun, 16: tag, 20: ttt, 28: expStatSN + 1, 36: sn, 40: off}, data)
}

// The table of RFC 7143, 13.11.
func TestAWriteStartsAsTheKeysAllow(t *testing.T) {
	data := random(4096)
	long, short := &iscsi.Transfer{Write: true, Data: data}, &iscsi.Transfer{Write: true, Data: data[:512]}
	for _, tc := range []struct {
		immediate, initialR2T string
		transfer              *iscsi.Transfer
		filled                int
		want                  []packet
	}{
		{"No", "Yes", long, 0, []packet{command(tag, final, long, nil)}},
		{"Yes", "Yes", long, 514, []packet{command(tag, final, long, data[:514])}},
		{"Yes", "No", short, 512, []packet{command(tag, final, short, data[:512])}},
		{"No", "No", short, 512, []packet{command(tag, 0, short, nil), unsolicited(final, 0, 0, data[:512])}},
		{"Yes", "No", long, 1200, []packet{
			command(tag, 0, long, data[:514]), unsolicited(0, 0, 514, data[514:1028]), unsolicited(final, 1, 1028, data[1028:1200]),
		}},
	} {
		withAndWithoutDigests(t, func(t *testing.T, digests iscsi.Keys) {
			s := setup{}.login(t, digests, smallBursts, iscsi.Keys{"ImmediateData": tc.immediate, "InitialR2T": tc.initialR2T})
			s.submit(tc.transfer)
			s.expect(tc.want...)
			s.expectSilence()
			s.send(response(nil))
			if o := s.outcome(); o.Filled != tc.filled {
				t.Errorf("Filled is %d, but %d bytes were sent", o.Filled, tc.filled)
			}
		})
	}
}

func TestEachR2TGetsASequenceOfItsOwn(t *testing.T) {
	withAndWithoutDigests(t, func(t *testing.T, digests iscsi.Keys) {
		s, data := setup{}.login(t, digests, smallBursts), random(2048)
		s.submit(&iscsi.Transfer{Write: true, Data: data})
		s.receive()
		s.send(r2t(77, 0, 514, 1027))
		s.expect(solicited(0, 77, 0, 514, data[514:1028]), solicited(final, 77, 1, 1028, data[1028:1541]))
		s.send(r2t(0, 1, 1541, 507))
		s.expect(solicited(final, 0, 0, 1541, data[1541:]))
		s.send(response(nil))
		if o := s.outcome(); o.Filled != len(data) {
			t.Errorf("Filled is %d", o.Filled)
		}
	})
}

func TestAReadEndsWithEitherKindOfStatus(t *testing.T) {
	data := random(3001)
	start := []packet{dataIn(0, 0, 0, data[:1001]), dataIn(final, 1, 1001, data[1001:2000])}
	for name, tc := range map[string]struct {
		end    []packet
		filled int
		sense  string
	}{
		"in the last Data-In": {[]packet{dataIn(final|status, 2, 2000, data[2000:])}, 3001, ""},
		"in an empty Data-In": {[]packet{dataIn(final|status, 2, 0, nil)}, 2000, ""},
		"in a response":       {[]packet{dataIn(final, 2, 2000, data[2000:]), response(nil)}, 3001, ""},
		"early, with sense":   {[]packet{response([]byte("\x00\x03why"))}, 2000, "why"},
	} {
		withAndWithoutDigests(t, func(t *testing.T, digests iscsi.Keys) {
			s, got := setup{}.login(t, digests), make([]byte, len(data))
			s.submit(&iscsi.Transfer{Data: got})
			s.send(slices.Concat(start, tc.end)...)
			o := s.outcome()
			if o.header != tc.end[len(tc.end)-1].head || o.Filled != tc.filled || string(o.sense) != tc.sense || !bytes.Equal(got[:o.Filled], data[:o.Filled]) {
				t.Errorf("%s: got %+v, or wrong data", name, o)
			}
		})
	}
}

func TestTheExtendedCDBLiesBetweenHeaderAndDigest(t *testing.T) {
	s, transfer := setup{}.login(t, bothDigests), &iscsi.Transfer{Write: true, Data: random(512)}
	want := command(tag, final, transfer, transfer.Data)
	want.head[4], want.ahs = 5, append([]byte{0, 17, 1, 0}, random(16)...)
	h := pdu.Header(want.head)
	s.mover.Command(&h, want.ahs, transfer)
	s.mover.Kick()
	s.expect(want)
}

var type1 = pi.Signature{Wire: true, Params: pi.Params{Type: pi.Type1, BlockSize: 512, RefTag: 40, Check: pi.FieldGuard | pi.FieldRefTag}}

// protect returns the wire form of data under type1.
func protect(data []byte) (wire []byte) {
	for i := range len(data) / 512 {
		block := data[i*512:][:512]
		wire = be.AppendUint32(be.AppendUint32(append(wire, block...), uint32(pi.Guard(block))<<16), 40+uint32(i))
	}
	return wire
}

func TestAPDUMayEndInsideABlockOrATuple(t *testing.T) {
	withAndWithoutDigests(t, func(t *testing.T, digests iscsi.Keys) {
		s, data := setup{}.login(t, digests, smallBursts), random(3*512)
		wire, write := protect(data), &iscsi.Transfer{Write: true, Data: data, Signature: type1}
		s.submit(write)
		s.expect(command(tag, final, write, wire[:514]))
		s.send(r2t(1, 0, 514, 1046))
		s.expect(solicited(0, 1, 0, 514, wire[514:1028]), solicited(0, 1, 1, 1028, wire[1028:1542]), solicited(final, 1, 2, 1542, wire[1542:]))
		s.send(response(nil))
		if o := s.outcome(); o.Filled != len(wire) {
			t.Errorf("the write gave %+v", o.Placement)
		}

		read := func() (outcome, []byte) {
			got := make([]byte, len(data))
			s.submit(&iscsi.Transfer{Data: got, Signature: type1})
			s.send(dataIn(0, 0, 0, wire[:100]), dataIn(0, 1, 100, wire[100:1035]), dataIn(final|status, 2, 1035, wire[1035:]))
			return s.outcome(), got
		}
		if o, got := read(); o.Filled != len(wire) || o.PI != (pi.Result{Verified: 3}) || !bytes.Equal(got, data) {
			t.Errorf("the read gave %+v, or wrong data", o.Placement)
		}
		wire[1039] ^= 2
		if o, _ := read(); o.PI.First != (pi.Mismatch{Block: 1, Field: pi.FieldRefTag, Expected: 41, Actual: 43}) {
			t.Errorf("a bad reference tag gave %+v", o.PI)
		}
	})
}

func TestAnEarlyEndWaitsForTheSender(t *testing.T) {
	abort := lay(0x22, final, nil, nil)
	for name, end := range map[string][]packet{"response": {response([]byte("\x00\x03why"))}, "cancel": {abort, abort}} {
		t.Run(name, func(t *testing.T) {
			s := setup{tiny: true, hook: cancelOnAbort}.login(t, iscsi.Keys{"InitialR2T": "No"})
			want := random(64 << 10)
			data := bytes.Clone(want)
			s.submit(&iscsi.Transfer{Write: true, Data: data})
			s.send(end...)
			s.sync()
			if len(s.outcomes) > 0 {
				t.Fatal("the write completed while its data was being sent")
			}
			var got []byte
			for len(got) < len(want) {
				got = append(got, s.receive().data...)
			}
			o := s.outcome()
			clear(data) // for the race detector
			if !bytes.Equal(got, want) || o.Filled != len(want) || name == "response" && string(o.sense) != "why" {
				t.Errorf("got %+v, or wrong data", o)
			}
		})
	}
}

// cancelOnAbort has each Task Management Response cancel the command.
var cancelOnAbort = on(pdu.OpTaskManagementResponse, func(s *script) {
	aborted := pdu.Header(response(nil).head)
	s.mover.Cancel(&aborted)
})

func TestCancelTakesTheBufferAwayOnce(t *testing.T) {
	s, got := setup{hook: cancelOnAbort}.login(t), make([]byte, 8)
	abort := lay(0x22, final, nil, nil)
	s.submit(&iscsi.Transfer{Data: got})
	s.send(dataIn(0, 0, 0, []byte("some")), abort, abort)
	if o := s.outcome(); o.Filled != 4 {
		t.Errorf("Filled is %d", o.Filled)
	}
	s.send(dataIn(final|status, 1, 4, []byte("late")))
	s.expectEnd("not in flight")
	if string(got) != "some\x00\x00\x00\x00" {
		t.Errorf("the buffer holds %q", got)
	}
}
