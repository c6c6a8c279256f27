package nbd

import (
	"encoding/binary"
	"fmt"
	"testing"
	"time"

	"github.com/iserctl/iserctl/block"
)

func expectInfo(c *script, option string) {
	c.t.Helper()
	c.expect(
		unhex(answerHex, option, "00000003 0000000c 0000 0000000000100000 016d"),
		unhex(answerHex, option, "00000003 0000000e 0003 00000200 00001000 02000000"),
		unhex(answerHex, option, "00000001 00000000"),
	)
}

// expectRefusal skips the message for humans, and shows that haggling goes on.
func expectRefusal(c *script, option, kind string) {
	c.t.Helper()
	c.expect(unhex(answerHex, option, kind))
	c.take(int(binary.BigEndian.Uint32(c.take(4))))
	c.send(unhex(optionHex, "00000007 00000006 00000000 0000"))
	expectInfo(c, "00000007")
}

func TestGoDescribesTheExportAndStartsTransmission(t *testing.T) {
	c := newRig(t, plain).greeted()
	c.send(unhex(optionHex, "00000007 0000000a 00000000 0002 0003 0001"), flush(1))
	expectInfo(c, "00000007")
	c.expect(reply(0, 1))
}

func TestInfoDoesNotStartTransmission(t *testing.T) {
	c := newRig(t, plain).greeted()
	for range 2 {
		c.send(unhex(optionHex, "00000006 00000006 00000000 0000"))
		expectInfo(c, "00000006")
	}
}

func TestFlagsAndBlockSizesFollowTheGeometry(t *testing.T) {
	for _, tc := range []struct {
		geometry     block.Geometry
		flags, sizes string
	}{
		{block.Geometry{BlockSize: 512}, "010d", "00000200 00001000"},
		{block.Geometry{BlockSize: 4096, Trim: true}, "012d", "00001000 00001000"},
		{block.Geometry{BlockSize: 8192, WriteZeroes: true}, "014d", "00002000 00002000"},
		{block.Geometry{BlockSize: 512, WriteZeroes: true, FastZero: true}, "094d", "00000200 00001000"},
		{block.Geometry{BlockSize: 512, FastZero: true}, "010d", "00000200 00001000"},
		{block.Geometry{BlockSize: 512, ReadOnly: true, Trim: true, WriteZeroes: true, FastZero: true}, "010f", "00000200 00001000"},
	} {
		c := newRig(t, tc.geometry).greeted()
		c.send(unhex(optionHex, "00000006 00000006 00000000 0000"))
		c.expect(
			unhex(answerHex, "00000006 00000003 0000000c 0000 0000000000000000", tc.flags),
			unhex(answerHex, "00000006 00000003 0000000e 0003", tc.sizes, "02000000"),
		)
	}
}

func TestExportNamePadsUnlessNoZeroes(t *testing.T) {
	for flags, padding := range map[string]int{"00000001": 124, "00000003": 0} {
		c := newRig(t, plain).dial()
		c.expect(unhex(greetingHex))
		c.send(unhex(flags, optionHex, "00000001 00000000"))
		c.expect(unhex("0000000000100000 016d"), make([]byte, padding))
		c.expectAlive()
	}
}

func TestListNamesTheDefaultExport(t *testing.T) {
	c := newRig(t, plain).greeted()
	c.send(unhex(optionHex, "00000003 00000000"))
	c.expect(unhex(answerHex, "00000003 00000002 00000004 00000000"), unhex(answerHex, "00000003 00000001 00000000"))
}

func TestAbortIsAcknowledgedAndCloses(t *testing.T) {
	c := newRig(t, plain).greeted()
	c.send(unhex(optionHex, "00000002 00000000"))
	c.expect(unhex(answerHex, "00000002 00000001 00000000"))
	c.expectClosed()
}

func TestBadOptionIsRefusedAndHagglingGoesOn(t *testing.T) {
	for _, tc := range []struct{ name, option, data, kind string }{
		{"TLS", "00000005", "", "80000001"},
		{"structured replies with data", "00000008", "00", "80000003"},
		{"context before structured replies", "0000000a", "00000000 00000000", "80000003"},
		{"contexts without a count", "00000009", "00000000", "80000003"},
		{"too few queries", "00000009", "00000000 ffffffff 00000000", "80000003"},
		{"too many queries", "00000009", "00000000 00000000 00000000", "80000003"},
		{"query past the end", "00000009", "00000000 00000001 00000002 78", "80000003"},
		{"contexts of an unknown name", "00000009", "00000001 78 00000000", "80000006"},
		{"extended headers", "0000000b", "", "80000001"},
		{"unknown option", "ffffffff", "c0ffee", "80000001"},
		{"LIST with data", "00000003", "00", "80000003"},
		{"unknown name in GO", "00000007", "00000001 78 0000", "80000006"},
		{"unknown name in INFO", "00000006", "00000001 78 0000", "80000006"},
		{"GO too short", "00000007", "00000000 00", "80000003"},
		{"name past the end", "00000007", "ffffffff 0000", "80000003"},
		{"name over the count", "00000007", "00000002 7878", "80000003"},
		{"too few ids", "00000007", "00000000 0002 0003", "80000003"},
		{"too many ids", "00000007", "00000000 0000 0003", "80000003"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			c, data := newRig(t, plain).greeted(), unhex(tc.data)
			c.send(unhex(optionHex, tc.option, fmt.Sprintf("%08x", len(data))), data)
			expectRefusal(c, tc.option, tc.kind)
		})
	}
}

func TestOptionAtTheLimitIsSkipped(t *testing.T) {
	c := newRig(t, plain).greeted()
	c.send(unhex(optionHex, "00000063 00010000"), make([]byte, 64<<10))
	expectRefusal(c, "00000063", "80000001")
}

func TestBrokenHandshakeCloses(t *testing.T) {
	for _, tc := range []struct{ name, send, want string }{
		{"unknown client flag", "00000007", ""},
		{"wrong option magic", "00000003 4e42444d41474943 00000007 00000000", ""},
		{"unknown export name", "00000003" + optionHex + "00000001 00000001 78", ""},
		{"export name past the limit", "00000003" + optionHex + "00000001 ffffffff", ""},
		{"option past the limit", "00000003" + optionHex + "00000007 00010001", answerHex + "00000007 80000009 00000000"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			r := newRig(t, plain)
			c := r.dial()
			c.send(unhex(tc.send))
			c.expect(unhex(greetingHex, tc.want))
			c.expectClosed()
			r.expectDrop(errProtocol)
		})
	}
}

func TestHandshakeHasADeadline(t *testing.T) {
	hurry := func(s *Server) { s.handshakeTimeout = 20 * time.Millisecond }
	t.Run("silent client", func(t *testing.T) {
		r := newRig(t, plain, hurry)
		r.dial()
		r.expectDrop(errStalled)
	})
	t.Run("client that haggles and never reads", func(t *testing.T) {
		r := newRig(t, plain, hurry, smallBuffers)
		c := r.dial()
		for _, err := c.Write(unhex("00000003")); err == nil; {
			_, err = c.Write(unhex(optionHex, "00000003 00000000"))
		}
		r.expectDrop(errStalled)
	})
}
