package iserwire

import (
	"bytes"
	"testing"
)

// The layout is figure 4 of RFC 7145.
var sample = [HeaderLen]byte{
	0x1c, 0, 0, 0,
	1, 2, 3, 4, 0, 0, 0, 0, 0, 0, 0, 5,
	6, 7, 8, 9, 0x80, 0, 0, 0, 0, 0, 0, 0,
}

func TestHeaderLayout(t *testing.T) {
	want := Header{Write: Buffer{true, 0x01020304, 5}, Read: Buffer{true, 0x06070809, 1 << 63}}
	var got Header
	if rest, err := got.Decode(append(sample[:], "pdu"...)); err != nil || got != want || string(rest) != "pdu" {
		t.Errorf("Decode() = %+v, %q, %v", got, rest, err)
	}
	var b [HeaderLen]byte
	if want.Encode(&b); b != sample {
		t.Errorf("Encode() = % x", b)
	}
	if new(Header).Encode(&b); b != [HeaderLen]byte{0x10} {
		t.Errorf("a used buffer keeps old bytes: % x", b)
	}
}

func TestHelloAndShortMessagesAreRefused(t *testing.T) {
	for _, msg := range [][]byte{sample[:HeaderLen-1], {0x20, 27: 0}} {
		if _, err := new(Header).Decode(msg); err == nil {
			t.Errorf("% x was taken", msg)
		}
	}
}

func TestPrivateData(t *testing.T) {
	if !bytes.Equal(Private(true), []byte{0x80, 0, 0, 0}) || !bytes.Equal(Private(false), []byte{0xc0, 0, 0, 0}) ||
		!SendInvalidate([]byte{0x80}) || SendInvalidate([]byte{0xc0}) || SendInvalidate(nil) {
		t.Error("the flags are not those of the annex")
	}
}

func FuzzHeader(f *testing.F) {
	f.Add(sample[:])
	f.Fuzz(func(t *testing.T, msg []byte) {
		var h, again Header
		if _, err := h.Decode(msg); err != nil {
			return
		}
		var b [HeaderLen]byte
		h.Encode(&b)
		if _, err := again.Decode(b[:]); err != nil || again != h {
			t.Errorf("%+v came back as %+v, %v", h, again, err)
		}
	})
}
