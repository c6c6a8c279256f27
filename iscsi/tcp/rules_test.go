package tcp

import (
	"bytes"
	"testing"

	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/pdu"
)

func TestABrokenRuleEndsTheConnection(t *testing.T) {
	const size, read, write = 4096, false, true
	data := bytes.Repeat([]byte{0xee}, size+1)
	with := func(p packet, at int, value uint32) packet {
		be.PutUint32(p.head[at:], value)
		return p
	}
	for name, tc := range map[string]struct {
		write   bool
		packets []packet
		reason  string
		placed  int
	}{
		"Data-In with an old tag":        {read, []packet{with(dataIn(0, 0, 0, data[:8]), 16, tag-1<<16)}, "not in flight", 0},
		"Data-In for a free slot":        {read, []packet{with(dataIn(0, 0, 0, data[:8]), 16, 0)}, "not in flight", 0},
		"Data-In beyond the slots":       {read, []packet{with(dataIn(0, 0, 0, data[:8]), 16, depth)}, "not in flight", 0},
		"Data-In for a write":            {write, []packet{dataIn(0, 0, 514, data[:8])}, "for a write", 0},
		"Data-In that skips a number":    {read, []packet{dataIn(0, 1, 0, data[:8])}, "number 1 where 0", 0},
		"Data-In that repeats a number":  {read, []packet{dataIn(0, 0, 0, data[:8]), dataIn(0, 0, 8, data[:8])}, "number 0 where 1", 8},
		"Data-In that leaves a hole":     {read, []packet{dataIn(final|status, 0, 8, data[:size-8])}, "offset 8 where 0", 0},
		"Data-In that overlaps":          {read, []packet{dataIn(0, 0, 0, data[:8]), dataIn(0, 1, 4, data[:8])}, "offset 4 where 8", 8},
		"Data-In whose offset wraps":     {read, []packet{dataIn(0, 0, 0xfffffffc, data[:8])}, "offset 4294967292", 0},
		"Data-In past the end":           {read, []packet{dataIn(final|status, 0, 0, data)}, "ends outside", 0},
		"Data-In above our segment size": {read, []packet{with(dataIn(0, 0, 0, nil), 4, maxSegment+1)}, "above our limit", 0},
		"Data-In with an AHS":            {read, []packet{with(dataIn(0, 0, 0, nil), 4, 1<<24)}, "additional header", 0},
		"R2T with an old tag":            {write, []packet{with(r2t(1, 0, 514, 8), 16, tag-1<<16)}, "not in flight", 0},
		"R2T for a read":                 {read, []packet{r2t(1, 0, 0, 8)}, "does not write", 0},
		"R2T for nothing":                {write, []packet{r2t(1, 0, 514, 0)}, "for no data", 0},
		"R2T that skips a number":        {write, []packet{r2t(1, 1, 514, 8)}, "number 1 where 0", 0},
		"R2T that leaves a hole":         {write, []packet{r2t(1, 0, 1024, 8)}, "offset 1024 where 514", 0},
		"R2T past the end":               {write, []packet{r2t(1, 0, 514, 2048), r2t(2, 1, 2562, 1535)}, "ends outside", 0},
		"R2T with data":                  {write, []packet{with(r2t(1, 0, 514, 8), 4, 4)}, "R2T with data", 0},
		"response with an old tag":       {read, []packet{with(response(nil), 16, tag-1<<16)}, "not in flight", 0},
		"response with 16 MiB of sense":  {read, []packet{with(response(nil), 4, 1<<24-1)}, "above the limit", 0},
		"a second login":                 {read, []packet{finalLogin()}, "wrong phase", 0},
	} {
		t.Run(name, func(t *testing.T) {
			s, memory := setup{}.login(t, smallBursts), make([]byte, 2*size)
			s.submit(&iscsi.Transfer{Write: tc.write, Data: memory[:size]})
			s.send(tc.packets...)
			s.expectEnd(tc.reason)
			if n := bytes.Count(memory, data[:1]); n != tc.placed {
				t.Errorf("%d bytes were placed, want %d", n, tc.placed)
			}
		})
	}
}

func TestASecondResponseEndsTheConnection(t *testing.T) {
	s := setup{}.login(t)
	s.submit(&iscsi.Transfer{})
	s.send(response(nil))
	s.outcome()
	s.send(response(nil))
	s.expectEnd("not in flight")
}

func TestOnlyLoginResponsesComeDuringTheLogin(t *testing.T) {
	s := setup{}.connect(t)
	s.send(lay(0x23, 0x81, nil, nil), ping())
	s.expectEnd("wrong phase")
}

func TestADigestErrorDeliversNothing(t *testing.T) {
	for reason, at := range map[string]int{"header digest": 43, "data digest": 500} {
		for _, transfer := range []iscsi.Transfer{{Data: make([]byte, 520)}, {Data: make([]byte, 512), Signature: type1}} {
			s := setup{}.login(t, bothDigests)
			s.submit(&transfer)
			stream := s.encode(dataIn(final|status, 0, 0, protect(random(512))), response(nil))
			stream[at] ^= 1
			s.write(stream)
			s.expectEnd(reason)
		}
	}
}

func TestPingsThatAreNeverReadEndTheConnection(t *testing.T) {
	s := setup{tiny: true, hook: on(pdu.OpNOPIn, func(s *script) { s.mover.Send(new(pdu.Header), nil) })}.login(t)
	s.write(bytes.Repeat(s.encode(ping()), 4000))
	s.expectEnd("more than it reads")
}

// Whatever a target sends, each command is answered at most once, within its own buffer.
func FuzzTarget(f *testing.F) {
	plain := new(script)
	f.Add(plain.encode(dataIn(0, 0, 0, random(9)), dataIn(final|status, 1, 9, random(1031))), false, true)
	f.Add(plain.encode(dataIn(final, 0, 0, random(1024)), response([]byte("\x00\x03why"))), false, false)
	f.Add(plain.encode(r2t(1, 0, 514, 526), response(nil), ping()), true, true)
	f.Fuzz(func(t *testing.T, stream []byte, write, protected bool) {
		s, memory := setup{}.login(t, smallBursts), make([]byte, 2048)
		transfer := &iscsi.Transfer{Write: write, Data: memory[:1024]}
		if protected {
			transfer.Signature = type1
		}
		s.submit(transfer)
		s.write(stream[:min(len(stream), cap(s.controls)*pdu.HeaderLen)])
		_ = s.target.(interface{ CloseWrite() error }).CloseWrite()
		<-s.closed
		if len(s.outcomes) > 1 || len(s.outcomes) == 1 && (<-s.outcomes).Filled > transfer.WireLen() {
			t.Error("the command was answered twice, or with too much data")
		}
		if write && bytes.Count(memory, []byte{0}) != 2048 || bytes.Count(memory[1024:], []byte{0}) != 1024 {
			t.Error("memory was written that the target had no right to")
		}
	})
}
