package scsi

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/iserctl/iserctl/pi"
)

func TestParseCapacity16(t *testing.T) {
	for data, want := range map[string]Capacity{
		"000000017fffffff 00001000 00 00 0000": {Blocks: 0x180000000, BlockSize: 4096},
		"0000000000000000 00000200 01 03 c000": {Blocks: 1, BlockSize: 512, PIType: pi.Type1, PhysicalExponent: 3, Unmaps: true, ReadsZeros: true},
		"0000000000000000 00000200 05 30 8000": {Blocks: 1, BlockSize: 512, PIType: pi.Type3, PIExponent: 3, Unmaps: true},
		"0000000000000000 00000200 04 30 0000": {Blocks: 1, BlockSize: 512}, // a type, but PROT_EN is clear
	} {
		if got, err := ParseCapacity16(unhex(data)); err != nil || got != want {
			t.Errorf("%s: %+v, %v; want %+v", data, got, err, want)
		}
	}
}

func TestImpossibleCapacityIsRefused(t *testing.T) {
	for _, data := range []string{
		"0000000000000010 00000000 00000000",
		"ffffffffffffffff 00000200 00000000",
		"003fffffffffffff 00000200 00000000", // 2^63 bytes
		"0000000000000010 00000200 00",
	} {
		if got, err := ParseCapacity16(unhex(data)); err == nil {
			t.Errorf("%s: %+v", data, got)
		}
	}
}

func TestCapacity10SaysWhenItIsTooSmall(t *testing.T) {
	if got, err := ParseCapacity10(unhex("fffffffe 00000200")); err != nil || got != (Capacity{Blocks: 0xffffffff, BlockSize: 512}) {
		t.Errorf("got %+v, %v", got, err)
	}
	if _, err := ParseCapacity10(unhex("ffffffff 00000200")); !errors.Is(err, errNeedCapacity16) {
		t.Errorf("got %v", err)
	}
}

func TestLUNAddressesAgreeWithSg3Utils(t *testing.T) {
	for n, want := range map[int]string{
		255:          "Peripheral device addressing: lun=255",
		256:          "Flat space addressing: lun=256",
		MaxLUNNumber: "Flat space addressing: lun=16383",
	} {
		l, _ := NewLUN(n)
		mustMention(t, sg(t, nil, "sg_luns", fmt.Sprintf("--test=%016x", uint64(l))), want)
	}
}

func TestEveryLUNNumberHasAnAddressAndNoOtherDoes(t *testing.T) {
	for n := -1; n <= MaxLUNNumber+1; n++ {
		l, ok := NewLUN(n)
		if back, _ := l.Number(); ok != (n >= 0 && n <= MaxLUNNumber) || ok && back != n {
			t.Fatalf("LUN %d: %#x, %v, back %d", n, uint64(l), ok, back)
		}
	}
}

func TestOnlySingleLevelAddressesHaveANumber(t *testing.T) {
	for l, want := range map[LUN]string{
		0x4005 << 48:       "5",
		0x012c << 48:       "300",
		0xc101 << 48:       "0xc101000000000000",
		0x0001000200000000: "0x0001000200000000",
	} {
		if got := l.String(); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestLUNListEndsAtItsLengthOrSaysWhatIsMissing(t *testing.T) {
	b := unhex("00000010 00000000 0001000000000000 412c000000000000 0009000000000000")
	if got, err := ParseLUNs(b); err != nil || !slices.Equal(got, []LUN{1 << 48, 0x412c << 48}) {
		t.Errorf("got %v, %v", got, err)
	}
	got, err := ParseLUNs(b[:20])
	if short, ok := errors.AsType[*ShortError](err); !ok || short.Need != 24 || !slices.Equal(got, []LUN{1 << 48}) {
		t.Errorf("cut list: %v, %v", got, err)
	}
}

func TestParseMode(t *testing.T) {
	cached := Mode{FUA: true, HasCaching: true, WriteCache: true}
	for name, tc := range map[string]struct {
		parse func([]byte) (Mode, error)
		data  string
		want  Mode
	}{
		"header only":        {ParseMode6, "17 00 80 00", Mode{WriteProtected: true}},
		"block descriptor":   {ParseMode6, "0f 00 10 08 0800000000000200 88 02 0400", cached},
		"write-through":      {ParseMode6, "07 00 00 00 08 02 0100", Mode{HasCaching: true}},
		"after other pages":  {ParseMode6, "11 00 10 00 01 02 0800 48 01 0002 0800 08 02 0400", cached},
		"stale tail":         {ParseMode6, "03 00 00 00 08 02 0000", Mode{}},
		"descriptor overrun": {ParseMode6, "ff 00 00 ff 08 02 0000", Mode{}},
		"10 bytes":           {ParseMode10, "0012 00 10 00 00 0008 0800000000000200 08 02 0400", cached},
		"10 bytes, locked":   {ParseMode10, "0006 00 80 00 00 0000", Mode{WriteProtected: true}},
	} {
		if got, err := tc.parse(unhex(tc.data)); err != nil || got != tc.want {
			t.Errorf("%s: %+v, %v; want %+v", name, got, err, tc.want)
		}
	}
}

func TestParseControl(t *testing.T) {
	for name, tc := range map[string]struct {
		parse func([]byte) (Control, error)
		data  string
		want  bool
	}{
		"ATO on":           {ParseControl6, "09 00 00 00 0a 04 00100080", false},
		"ATO off":          {ParseControl6, "09 00 00 00 8a 04 00100040", true},
		"after a subpage":  {ParseControl10, "0012 00 00 00 00 0000 4a 01 0002 0080 0a 04 00000000", true},
		"another page":     {ParseControl6, "09 00 00 00 08 04 00000000", false},
		"too short a page": {ParseControl6, "09 00 00 00 0a 02 0000 0000", false},
	} {
		if got, err := tc.parse(unhex(tc.data)); err != nil || got.TargetOwnsTags != tc.want {
			t.Errorf("%s: %+v, %v", name, got, err)
		}
	}
}
