package iser

import (
	"bytes"
	"testing"

	"github.com/iserctl/iserctl/internal/wire/loginkeys"
	"github.com/iserctl/iserctl/internal/wire/wirebuf"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/pdu"
	"github.com/iserctl/iserctl/pi"
	"github.com/iserctl/iserctl/verbs"
)

func inline(n int) iscsi.Transfer {
	t := write(n)
	t.Inline, t.Signature = true, pi.Signature{Params: pi.Params{Type: pi.Type1, BlockSize: 512, RefTag: 8}, Wire: true}
	return t
}

func agreed(length string) iscsi.Keys {
	return iscsi.Keys{"ImmediateData": "No", loginkeys.InlineWrite: length}
}

func TestWriteGoesInlineOnlyIfItIsAgreedAllowedAndShortEnough(t *testing.T) {
	forbidden, plain, reading := inline(512), write(512), inline(512)
	forbidden.Inline, plain.Inline, reading.Write = false, true, false
	for name, tc := range map[string]struct {
		keys     iscsi.Keys
		transfer iscsi.Transfer
		ahs      []byte
		inline   int
	}{
		"the longest":          {agreed("8320"), inline(8192), nil, 8320},
		"a block more":         {agreed("8320"), inline(8704), nil, 0},
		"too long with tuples": {agreed("8192"), inline(8192), nil, 0},
		"with a long CDB":      {agreed("8320"), inline(512), make([]byte, 20), 520},
		"without PI":           {agreed("8320"), plain, nil, 512},
		"not allowed":          {agreed("8320"), forbidden, nil, 0},
		"not agreed":           {iscsi.Keys{}, inline(512), nil, 0},
		"a read":               {agreed("8320"), reading, nil, 0},
	} {
		s, m := dialSpy(t, roomy, tc.keys)
		m.Command(&pdu.Header{0x01}, tc.ahs, &tc.transfer)
		keyed := tc.inline == 0
		if got := len(s.sent) - 76 - len(tc.ahs); got != tc.inline || (s.sent[0] != 0x10) != keyed || tc.transfer.Registered != keyed {
			t.Errorf("%s: %d inline bytes, flags %#x, registered %v", name, got, s.sent[0], tc.transfer.Registered)
		}
	}
}

func TestInlineWriteHasATupleBehindEachBlock(t *testing.T) {
	s, m := dialSpy(t, roomy, agreed("8320"))
	w := inline(512)
	for i := range w.Data {
		w.Data[i] = byte(i)
	}
	want := append(bytes.Clone(w.Data), "\x4f\x10\x00\x00\x00\x00\x00\x08"...) // as LIO stores it
	w.Data, w.Segments, w.Offset = nil, [][]byte{append([]byte("skip"), w.Data[:100]...), w.Data[100:]}, 4
	if command(m, 0, w); !bytes.Equal(s.sent[76:], want) {
		t.Errorf("sent % x", s.sent[76:])
	}
}

// placed is a spy that keeps the last Placement.
type placed struct {
	*spy
	last iscsi.Placement
}

func (p *placed) Response(_ *pdu.Header, _ []byte, at iscsi.Placement) error {
	p.last = at
	return nil
}

func TestCallersTupleGoesInlineUnchangedAndIsReportedIfWrong(t *testing.T) {
	s, m := dialSpy(t, roomy, agreed("8320"))
	up := &placed{spy: s}
	m.(*conn).up = up
	w := inline(512)
	w.Signature.Memory, w.Signature.Check, w.Tuples = pi.Separate, pi.FieldGuard, []byte("\x12\x34\xab\xcd\x00\x00\x00\x08")
	command(m, 0, w)
	if err := s.handler.Received(response(0), 0); err != nil || !bytes.HasSuffix(s.sent, w.Tuples) || up.last.PI.First.Field != pi.FieldGuard {
		t.Errorf("error %v, tuple % x, result %+v", err, s.sent[76+512:], up.last)
	}
	command(m, 0, iscsi.Transfer{})
	if err := s.handler.Received(response(0), 0); err != nil || !up.last.PI.OK() {
		t.Errorf("error %v, and the slot's next command has the result %+v", err, up.last)
	}
}

func TestOnlyAWriteThatIsLentMayExceedTheSendBuffers(t *testing.T) {
	_, m := dialSpy(t, roomy, agreed("16640"))
	c, long, odd := m.(*conn), inline(16384), write(16383)
	if c.immediate(&long, 16384, nil) {
		t.Error("it goes inline through a provider that copies it")
	}
	c.tails, odd.Inline = new(lending), true
	if err := c.Start(iscsi.Keys{"RDMAExtensions": "Yes", loginkeys.InlineWrite: "16640"}, false); err != nil {
		t.Fatal(err)
	}
	if !c.immediate(&long, 16384, nil) || c.immediate(&odd, 16383, nil) {
		t.Error("not just whole blocks go inline")
	}
}

// lending is a connection that borrows tails, and takes none by itself.
type lending struct{ tail *wirebuf.Tail }

func (l *lending) PostTail(_ *verbs.WR, tail *wirebuf.Tail) error {
	l.tail = tail
	return nil
}

func TestInlineWriteCompletesOnlyAfterTheProviderHasTakenItsData(t *testing.T) {
	s, m := dialSpy(t, roomy, agreed("8320"))
	provider := new(lending)
	m.(*conn).tails = provider
	command(m, 0, inline(1024))
	wire := make([]byte, 1040)
	provider.tail.Take(wire[:1000], 0, 0)
	if m.Cancel(&pdu.Header{0x21}); s.handler.Received(response(0), 0) == nil || len(s.responses) > 0 {
		t.Errorf("an early answer was taken: %q", s.responses)
	}
	provider.tail.Take(wire[1000:], 1000, 0)
	if err := s.handler.Received(response(0), 0); err != nil || len(s.responses) != 1 {
		t.Errorf("error %v, responses %q", err, s.responses)
	}
}
