package pdu

import (
	"bytes"
	"reflect"
	"testing"
)

// The offsets are those of the figure in RFC 7143, 11.4.
func TestResponseFields(t *testing.T) {
	wire := []byte{
		0x21, 0x82, 0x00, 0x02, 0, 0, 0, 5, 0, 0, 0, 0, 0, 0, 0, 0,
		0, 0, 0, 9, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 2, 0,
		0, 0, 3, 0, 0, 0, 0, 4, 0, 0, 0, 0, 0, 0, 0, 7,
		0, 3, 0x70, 0, 6,
	}
	h, ahs, data, err := Split(wire)
	if err != nil {
		t.Fatal(err)
	}
	got := []uint32{h.Get(ITT), h.Get(StatSN), h.Get(ExpCmdSN), h.Get(MaxCmdSN), h.Get(DataSN), h.Get(Residual)}
	if !reflect.DeepEqual(got, []uint32{9, 256, 512, 768, 4, 7}) || h.Opcode() != OpResponse || h.Status() != 2 ||
		h.Flags()&FlagUnderflow == 0 || len(ahs) != 0 || !bytes.Equal(Sense(data), []byte{0x70, 0, 6}) {
		t.Errorf("decoded %v with data % x", got, data)
	}
	if _, _, _, err := Split(wire[:len(wire)-1]); err == nil {
		t.Error("a PDU that is shorter than it says was taken")
	}
}

func TestLongCDBTravelsInAnAdditionalHeader(t *testing.T) {
	cdb := []byte("0123456789abcdefghijklmnopqrstuv")
	var h Header
	ahs := h.SetCDB(cdb, new([MaxAHSLen]byte))
	if want := "\x00\x11\x01\x00ghijklmnopqrstuv"; string(ahs) != want || h[4] != 5 || string(h[32:]) != "0123456789abcdef" {
		t.Errorf("header %q, AHS %q", h, ahs)
	}
	other := []byte{0, 5, 2, 0, 0, 0, 0, 1}
	if got, err := h.CDB(append(other, ahs...), new([MaxCDBLen]byte)); err != nil || !bytes.Equal(got, cdb) {
		t.Errorf("CDB() = %q, %v", got, err)
	}
	for _, bad := range [][]byte{{0, 0, 1, 0}, {0, 9, 1, 0}, append(bytes.Clone(ahs), ahs...)} {
		if _, err := h.CDB(bad, new([MaxCDBLen]byte)); err == nil {
			t.Errorf("AHS % x was taken", bad)
		}
	}
}

func TestLoginFields(t *testing.T) {
	want := Header{0: 0x23, 1: 0x87, 8: 1, 2, 3, 4, 5, 6, 0x12, 0x34, 36: 2, 3}
	l := Login{Transit: true, Current: StageOperational, Next: StageFullFeature, ISID: [6]byte{1, 2, 3, 4, 5, 6}, TSIH: 0x1234, Status: LoginNotFound}
	var h Header
	h.Reset(OpLoginResponse, 0)
	l.Encode(&h)
	var back Login
	if back.Decode(&want); h != want || back != l {
		t.Errorf("encoded % x, decoded %+v", h, back)
	}
}

func TestSequenceNumbersWrap(t *testing.T) {
	if !Before(0xffffffff, 0) || Before(0, 0xffffffff) || Before(5, 5) {
		t.Error("Before is not serial arithmetic")
	}
}

func TestParseText(t *testing.T) {
	got, err := ParseText([]byte("A=1\x00B=x=y\x00A=\x00\x00\x00"))
	if want := (Text{{"A", "1"}, {"B", "x=y"}, {"A", ""}}); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("ParseText() = %v, %v", got, err)
	}
	for _, bad := range []string{"A\x00", "=1\x00", "A\x1b=1\x00"} {
		if _, err := ParseText([]byte(bad)); err == nil {
			t.Errorf("%q was taken", bad)
		}
	}
}

func TestParseNumber(t *testing.T) {
	for text, want := range map[string]int{"0": 0, "010": 10, "0x200": 512, "0XfF": 255, "": -1, "0x": -1, "-1": -1, "1_0": -1, "4294967296": -1} {
		if got, err := ParseNumber(text); (err != nil) != (want < 0) || err == nil && got != want {
			t.Errorf("ParseNumber(%q) = %d, %v", text, got, err)
		}
	}
}

func FuzzDecode(f *testing.F) {
	f.Add(append([]byte{1, 0, 0, 0, 1, 0, 0, 4, 47: 0}, "\x00\x01\x01\x00A=1\x00"...))
	f.Fuzz(func(t *testing.T, b []byte) {
		h, ahs, data, err := Split(b)
		if err != nil {
			return
		}
		if cdb, err := h.CDB(ahs, new([MaxCDBLen]byte)); err == nil && (len(cdb) < 16 || len(cdb) > MaxCDBLen) {
			t.Errorf("a CDB of %d bytes", len(cdb))
		}
		new(Login).Decode(h)
		Sense(data)
		if text, err := ParseText(data); err == nil {
			if again, _ := ParseText(text.Bytes()); !reflect.DeepEqual(text, again) {
				t.Errorf("%q came back as %q", text, again)
			}
		}
	})
}
