package scsi

import (
	"fmt"
	"strings"
	"testing"
)

// FuzzParsers gives the same bytes to every parser. None may panic or let a
// control character through, and what can be built again must come back equal.
func FuzzParsers(f *testing.F) {
	long := RW{Blocks: 1}.CDB32()
	f.Add(long.Bytes())
	f.Add([]byte{})
	f.Add(page(PageDeviceID, t10, naa6, portGroup, uuid))
	f.Add(page(PageSerial, "1b 41"))
	f.Add(unhex("72 0b 1001 000000 0c 000a8000 0000000100000002"))
	f.Add(unhex("f0 00 0b 00000008 0a 00000000 1001 00000000"))
	f.Add(unhex("11 00 10 00 01 02 0800 48 01 0002 0800 08 02 0400"))
	f.Add(unhex(twoGroups))
	f.Add(unhex(heldReservation))
	f.Add(unhex(twoRegistrants))
	f.Fuzz(func(t *testing.T, b []byte) {
		b = b[:len(b):len(b)]
		text := fmt.Sprint(ParseInquiry(b)) + fmt.Sprint(ParseSupportedPages(b)) + fmt.Sprint(ParseSerial(b)) +
			fmt.Sprint(ParseDeviceID(b)) + fmt.Sprint(ParseBlockLimits(b)) +
			fmt.Sprint(ParseProvisioning(b)) + fmt.Sprint(ParseCapacity10(b)) + fmt.Sprint(ParseLUNs(b)) +
			fmt.Sprint(ParseMode6(b)) + fmt.Sprint(ParseMode10(b)) + fmt.Sprint(ParseControl6(b)) + fmt.Sprint(ParseControl10(b)) + fmt.Sprint(ParseSense(b)) +
			fmt.Sprint(ParseKeys(b)) + fmt.Sprint(ParseReservation(b)) + fmt.Sprint(ParsePortGroups(b)) +
			fmt.Sprint(ParseFullStatus(b)) + fmt.Sprint(ParsePersistence(b)) + fmt.Sprint(ReserveOut{}.CDB().ReserveOut(b)) +
			fmt.Sprint(ParseReservationType(string(b))) + fmt.Sprint(ParseLBAStatus(nil, b))
		if strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' }) {
			t.Errorf("not printable: %q", text)
		}
		if c, err := ParseCapacity16(b); err == nil && int64(c.Blocks)*int64(c.BlockSize) <= 0 {
			t.Errorf("capacity %+v", c)
		}
		if s, err := ParseSense(b); err == nil {
			for _, descriptor := range []bool{false, true} {
				if again, err := ParseSense(s.Append(nil, descriptor)); err != nil || again != s {
					t.Errorf("%#v came back as %#v, %v", s, again, err)
				}
			}
		}
		c := NewCDB(b, nil)
		if w, ok := c.WriteSame32(); ok {
			c := w.CDB()
			if again, ok := c.WriteSame32(); !ok || again != w {
				t.Errorf("%+v came back as %+v", w, again)
			}
		}
		if rw, ok := c.RW(); ok {
			c = rw.CDB32()
			if again, ok := c.RW(); !ok || again != rw {
				t.Errorf("%+v came back as %+v", rw, again)
			}
		}
	})
}
