package iser

import (
	"bytes"
	"errors"
	"slices"
	"testing"

	"github.com/iserctl/iserctl/internal/wire/iserwire"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/pdu"
	"github.com/iserctl/iserctl/pi"
	"github.com/iserctl/iserctl/verbs"
)

var (
	roomy = verbs.Caps{RemoteInvalidate: true, MaxSendQueue: 1 << 14, MaxRegionLen: 1 << 30, MaxIRD: 128}
	want  = iscsi.Limits{Depth: 120, MaxTransfer: 512 << 10}
)

func TestRegistrationIsChainedUnsignalledInFrontOfTheSend(t *testing.T) {
	s, m := dialSpy(t, roomy, iscsi.Keys{})
	command(m, 0, read(512))
	if len(s.chains) != 1 || !slices.Equal(ops(s.chains[0]), []verbs.Op{verbs.OpRegister, verbs.OpSend}) || s.chains[0][0].Signal {
		t.Errorf("posted %+v", s.chains)
	}
}

func TestUnsignalledRequestsNameTheirCommand(t *testing.T) {
	s, m := dialSpy(t, roomy, iscsi.Keys{})
	command(m, 0x70003, read(512))
	for _, wr := range s.chains[0] {
		if wr.ID != 0x70003 {
			t.Errorf("request %d has id %#x", wr.Op, wr.ID)
		}
	}
}

func TestShortMapIsNeverAdvertised(t *testing.T) {
	s, m := dialSpy(t, roomy, iscsi.Keys{})
	s.short = 1
	if command(m, 0, read(512)); len(s.chains) > 0 || s.cause == nil || s.finished != 1 {
		t.Errorf("posted %v, and closed with %v", s.chains, s.cause)
	}
}

func TestHeaderCarriesTheRegionsOwnKeyAndBase(t *testing.T) {
	s, m := dialSpy(t, roomy, iscsi.Keys{})
	command(m, 0, read(512))
	if want := []byte{0x14, 18: 1, 1, 0, 0, 0xab, 0xcd, 27: 0}; !bytes.Equal(s.sent[:28], want) {
		t.Errorf("a read's header is % x", s.sent[:28])
	}
	command(m, 1, write(1<<16))
	if want := []byte{0x18, 6: 2, 1, 0, 0, 0xab, 0xcd, 27: 0}; !bytes.Equal(s.sent[:28], want) {
		t.Errorf("a write's header is % x", s.sent[:28])
	}
}

func TestQueuesFollowFromTheDepthAndTheDepthFromTheDevice(t *testing.T) {
	small := roomy
	small.MaxSendQueue = 64
	s, m := dialSpy(t, small, iscsi.Keys{})
	if depth := m.Limits().Depth; depth != 16 || s.cfg.SendQueue != 64 || s.cfg.Regions != depth || s.cfg.Receives <= depth {
		t.Errorf("depth %d with %+v", depth, s.cfg)
	}
	for budget, want := range map[int]iscsi.Limits{
		32 << 20:  {Depth: 120, MaxTransfer: 32 << 20 / 120},
		6 << 20:   {Depth: 48, MaxTransfer: 128 << 10},
		256 << 10: {Depth: 4, MaxTransfer: 64 << 10},
	} {
		small = roomy
		small.MaxRegionMemory = budget
		if _, m := dialSpy(t, small, iscsi.Keys{}); m.Limits().Depth != want.Depth || m.Limits().MaxTransfer != want.MaxTransfer {
			t.Errorf("%d bytes give %+v", budget, m.Limits())
		}
	}
}

func TestPromisedTransferIsKeptWhenMemoryIsShorterThanBefore(t *testing.T) {
	short, again := roomy, want
	short.MaxRegionMemory, again.MinTransfer = 2<<20, 256<<10
	if got, err := fit(again, short); err != nil || got.MaxTransfer != 256<<10 || got.Depth != 8 {
		t.Errorf("fit() = %+v, %v", got, err)
	}
}

func TestDeviceThatIsTooSmallIsRefusedBeforeConnecting(t *testing.T) {
	s := &spy{caps: roomy}
	s.caps.MaxRegionLen = 4096
	if _, err := (Dialer{Provider: s}).Dial(t.Context(), want, s); err == nil || !s.rejected || s.handler != nil {
		t.Errorf("Dial() error = %v", err)
	}
}

func TestRemoteInvalidationSavesTheLocalOne(t *testing.T) {
	s, m := dialSpy(t, roomy, iscsi.Keys{})
	command(m, 0, read(512))
	if err := s.handler.Received(response(0), 0x101); err != nil || len(s.chains) != 1 || len(s.responses) != 1 {
		t.Errorf("error %v, chains %v, responses %q", err, s.chains, s.responses)
	}
}

func TestInvalidationOfAnyOtherKeyEndsTheLink(t *testing.T) {
	ping := response(0)
	ping[iserwire.HeaderLen] = 0x20
	declined := roomy
	declined.RemoteInvalidate = false
	for name, tc := range map[string]struct {
		caps verbs.Caps
		msg  []byte
		key  verbs.Key
	}{
		"another command's":     {roomy, response(0), 0x201},
		"by one that has none":  {roomy, response(2), 0x301},
		"not with a response":   {roomy, ping, 0x101},
		"although we said no":   {declined, response(0), 0x101},
		"the slot's next key":   {roomy, response(0), 0x102},
		"for an unknown ITT":    {roomy, response(1 << 16), 0x101},
		"for an ITT of no slot": {roomy, response(5000), 0x101},
	} {
		s, m := dialSpy(t, tc.caps, iscsi.Keys{})
		command(m, 0, read(512))
		command(m, 1, read(512))
		command(m, 2, iscsi.Transfer{})
		if err := s.handler.Received(tc.msg, tc.key); err == nil || len(s.responses) > 0 {
			t.Errorf("%s: error %v, responses %q", name, err, s.responses)
		}
	}
}

func TestCommandCompletesOnlyAfterItsKeyIsDead(t *testing.T) {
	s, m := dialSpy(t, roomy, iscsi.Keys{})
	command(m, 0, read(512))
	msg := response(0)
	if err := s.handler.Received(msg, 0); err != nil || len(s.responses) > 0 || s.finished > 0 {
		t.Fatalf("error %v, responses %q, status read %d times", err, s.responses, s.finished)
	}
	wr := s.chains[1][0]
	if wr.Op != verbs.OpInvalidate || !wr.Signal || wr.Region != s.chains[0][0].Region {
		t.Fatalf("posted %+v", wr)
	}
	if s.handler.Received(msg, 0) == nil {
		t.Error("a second response was taken")
	}
	clear(msg) // the receive buffer is used again
	if s.handler.Completed(wr.ID); !slices.Equal(s.responses, []string{"ok"}) || s.finished != 1 {
		t.Errorf("responses %q, status read %d times", s.responses, s.finished)
	}
}

func TestFailedPostEndsTheLinkAndWaitsForNothing(t *testing.T) {
	s, m := dialSpy(t, roomy, iscsi.Keys{})
	s.postErr = errors.New("the queue is broken")
	if command(m, 0, read(512)); !errors.Is(s.cause, s.postErr) || len(s.responses) > 0 {
		t.Errorf("closed with %v, responses %q", s.cause, s.responses)
	}
}

func TestNothingIsPostedOnceTheLinkHasEnded(t *testing.T) {
	s, m := dialSpy(t, roomy, iscsi.Keys{})
	s.handler.Closed(errors.New("gone"))
	if command(m, 0, read(512)); len(s.chains) > 0 || s.mapping.Data != nil {
		t.Errorf("posted %v", s.chains)
	}
}

func TestKeyGrantsTheLeastAccess(t *testing.T) {
	s, m := dialSpy(t, roomy, iscsi.Keys{})
	if command(m, 0, read(1536)); s.mapping.Access != verbs.LocalWrite|verbs.RemoteWrite || len(s.mapping.Data[0]) != 1536 {
		t.Errorf("a read maps %+v", s.mapping)
	}
	if command(m, 1, write(1<<16)); s.mapping.Access != verbs.RemoteRead {
		t.Errorf("a write maps with access %d", s.mapping.Access)
	}
}

func TestHandshakeOffersWhatTheDeviceCanDo(t *testing.T) {
	s, _ := dialSpy(t, roomy, iscsi.Keys{})
	if s.params.IRD != 128 || s.params.ORD != 1 || string(s.params.Private) != "\x80\x00\x00\x00" {
		t.Errorf("offered %+v", s.params)
	}
	plain := roomy
	plain.RemoteInvalidate, plain.MaxIRD = false, 16
	if s, _ = dialSpy(t, plain, iscsi.Keys{}); s.params.IRD != 16 || s.params.Private[0] != 0xc0 {
		t.Errorf("offered %+v", s.params)
	}
}

func TestTargetThatDeclinesISERIsRefused(t *testing.T) {
	if _, m := dialSpy(t, roomy, iscsi.Keys{}); m.Start(iscsi.Keys{"RDMAExtensions": "No"}, false) == nil {
		t.Error("the login went on without iSER")
	}
}

func TestWriteIsWhollyImmediateOrWhollySolicited(t *testing.T) {
	protected := write(512)
	protected.Signature = pi.Signature{Params: pi.Params{Type: pi.Type1, BlockSize: 512}, Wire: true}
	for name, tc := range map[string]struct {
		keys      iscsi.Keys
		transfer  iscsi.Transfer
		ahs       []byte
		immediate int
	}{
		"small":                 {iscsi.Keys{}, write(8192), nil, 8192},
		"padded":                {iscsi.Keys{}, write(21), nil, 24},
		"above the segment":     {iscsi.Keys{}, write(8704), nil, 0},
		"above the first burst": {iscsi.Keys{"FirstBurstLength": "512"}, write(1024), nil, 0},
		"declined":              {iscsi.Keys{"ImmediateData": "No"}, write(512), nil, 0},
		"protected":             {iscsi.Keys{}, protected, nil, 0},
		"with a long CDB":       {iscsi.Keys{}, write(512), make([]byte, 20), 0},
	} {
		s, m := dialSpy(t, roomy, tc.keys)
		m.Command(&pdu.Header{0x01}, tc.ahs, &tc.transfer)
		if got := len(s.sent) - 76 - len(tc.ahs); got != tc.immediate || (s.sent[0] == 0x18) != (tc.immediate == 0) {
			t.Errorf("%s: %d immediate bytes, flags %#x", name, got, s.sent[0])
		}
	}
}

func FuzzReceived(f *testing.F) {
	f.Add(response(0), uint32(0x101))
	f.Add(response(1), uint32(0))
	f.Fuzz(func(t *testing.T, msg []byte, key uint32) {
		s, m := dialSpy(t, roomy, iscsi.Keys{})
		command(m, 0, read(512))
		for range 2 {
			_ = s.handler.Received(msg, verbs.Key(key))
		}
		if len(s.responses) > 1 || len(s.responses) == 1 && key != 0x101 {
			t.Errorf("%d completions with key %#x invalidated", len(s.responses), key)
		}
	})
}

func TestCancelledCommandCompletesOnceAndOnlyAfterItsKeyIsDead(t *testing.T) {
	s, m := dialSpy(t, roomy, iscsi.Keys{})
	command(m, 0, read(512))
	for range 2 {
		m.Cancel(&pdu.Header{0x21})
	}
	if len(s.chains) != 2 || len(s.responses) > 0 {
		t.Fatalf("posted %v, responses %q", s.chains, s.responses)
	}
	if s.handler.Completed(s.chains[1][0].ID); len(s.responses) != 1 || s.cause != nil {
		t.Errorf("responses %q, closed with %v", s.responses, s.cause)
	}
}
