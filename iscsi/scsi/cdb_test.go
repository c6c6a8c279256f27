package scsi

import (
	"bytes"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"testing"

	"github.com/iserctl/iserctl/pi"
)

func must(c CDB, ok bool) CDB {
	if !ok {
		panic("the command does not fit")
	}
	return c
}

func TestBuildersFollowTheStandardsTables(t *testing.T) {
	for _, tc := range []struct {
		cdb  CDB
		want string
	}{
		{TestUnitReady(), "00 00 00 00 00 00"},
		{SynchronizeCache(), "35 00 00000000 00 0000 00"},
		{Inquiry(InquiryLen), "12 00 00 0024 00"},
		{InquiryVPD(PageDeviceID, 0x1234), "12 01 83 1234 00"},
		{ReadCapacity10(), "25 00 00000000 0000 00 00"},
		{ReadCapacity16(), "9e 10 0000000000000000 00000020 00 00"},
		{ReportLUNs(0x01020304), "a0 00 00 000000 01020304 00 00"},
		{ModeSense6(ModeCaching, 192), "1a 00 08 00 c0 00"},
		{ModeSense10(ModeAll, 0x1234), "5a 00 3f 00 000000 1234 00"},
	} {
		if got := tc.cdb.Bytes(); !bytes.Equal(got, unhex(tc.want)) {
			t.Errorf("built % x, want %s", got, tc.want)
		}
	}
}

func TestReadAndWriteFollowTheStandardsTables(t *testing.T) {
	read := RW{Protect: ProtectAll, LBA: 0x01020304, Blocks: 0x0506}
	write := RW{Write: true, FUA: true, Protect: ProtectUnchecked, LBA: 0x01020304, Blocks: 0x0506}
	far := RW{Protect: ProtectGuard, LBA: 0x0102030405060708, Blocks: 0x090a0b0c}
	tagged := RW{Protect: ProtectTags, LBA: 9, Blocks: 2, RefTag: 0x11223344, AppTag: 0x5566, AppMask: 0x7788}
	for _, tc := range []struct {
		rw   RW
		cdb  CDB
		want string
	}{
		{read, must(read.CDB10()), "28 20 01020304 00 0506 00"},
		{write, must(write.CDB10()), "2a 68 01020304 00 0506 00"},
		{far, far.CDB16(), "88 80 0102030405060708 090a0b0c 00 00"},
		{write, write.CDB16(), "8a 68 0000000001020304 00000506 00 00"},
		{tagged, tagged.CDB32(), "7f 00 0000000000 18 0009 40 00 0000000000000009 11223344 5566 7788 00000002"},
		{write, write.CDB32(), "7f 00 0000000000 18 000b 68 00 0000000001020304 00000000 0000 0000 00000506"},
	} {
		if got := tc.cdb.Bytes(); !bytes.Equal(got, unhex(tc.want)) {
			t.Errorf("built % x, want %s", got, tc.want)
		}
		parsed := NewCDB(unhex(tc.want), nil)
		if got, ok := parsed.RW(); !ok || got != tc.rw {
			t.Errorf("%s parses as %+v, %v; want %+v", tc.want, got, ok, tc.rw)
		}
	}
}

func TestWrite32IsWhatSg3UtilsBuilds(t *testing.T) {
	file := filepath.Join(t.TempDir(), "blocks")
	if err := os.WriteFile(file, make([]byte, 1024), 0o600); err != nil {
		t.Fatal(err)
	}
	out := sg(t, nil, "sg_write_x", "--dry-run", "-vv", "--normal", "--32", "--bs=512", "--in="+file,
		"--fua", "--wrprotect=1", "--lba=0x0102030405060708", "--num=2",
		"--ref-tag=0x11223344", "--app-tag=0x5566", "--tag-mask=0x7788", file)
	c := RW{
		Write: true, FUA: true, Protect: ProtectAll, LBA: 0x0102030405060708, Blocks: 2,
		RefTag: 0x11223344, AppTag: 0x5566, AppMask: 0x7788,
	}.CDB32()
	mustMention(t, out, fmt.Sprintf("% x", c.Bytes()))
}

func TestSixAndTwelveByteCDBsAreParsed(t *testing.T) {
	for cdb, want := range map[string]RW{
		"08 ff ffff 00 00":              {LBA: 0x1fffff, Blocks: 256}, // no flags, and zero means 256 blocks
		"0a 08 0203 07 00":              {Write: true, LBA: 0x080203, Blocks: 7},
		"a8 20 01020304 00000506 00 00": {Protect: ProtectAll, LBA: 0x01020304, Blocks: 0x0506},
		"aa 68 01020304 00000506 00 00": {Write: true, FUA: true, Protect: ProtectUnchecked, LBA: 0x01020304, Blocks: 0x0506},
	} {
		c := NewCDB(unhex(cdb), nil)
		if got, ok := c.RW(); !ok || got != want {
			t.Errorf("%s parses as %+v, %v; want %+v", cdb, got, ok, want)
		}
	}
}

func TestShortCDBNeverTruncatesAnAddress(t *testing.T) {
	for rw, want := range map[RW]bool{
		{LBA: math.MaxUint32, Blocks: 1}: true,
		{LBA: math.MaxUint32, Blocks: 2}: false,
		{LBA: 1 << 32}:                   false,
		{LBA: math.MaxUint64, Blocks: 2}: false,
		{Blocks: 1 << 16}:                false,
	} {
		if _, fits := rw.CDB10(); fits != want {
			t.Errorf("%+v: fits 10 bytes: %v", rw, fits)
		}
	}
}

func TestOtherVariableLengthCommandsAreNoReads(t *testing.T) {
	good := RW{Blocks: 1}.CDB32()
	verify, otherLen := good, good
	verify.b[9], otherLen.b[7] = 0x0a, 0x10
	for name, c := range map[string]CDB{
		"VERIFY(32)": verify, "another length": otherLen, "no second half": NewCDB(good.b[:16], nil),
	} {
		if rw, ok := c.RW(); ok {
			t.Errorf("%s parses as %+v", name, rw)
		}
	}
}

func TestNewCDBJoinsTheHalvesAndDropsPadding(t *testing.T) {
	long := RW{LBA: 1 << 40, Blocks: 3}.CDB32()
	if got := NewCDB(long.b[:16], long.b[16:]); got != long {
		t.Errorf("joined % x", got.Bytes())
	}
	if got := NewCDB(unhex("00 00 00 00 00 00 ffffffffffffffffffff"), nil); got != TestUnitReady() {
		t.Errorf("padded TEST UNIT READY = %+v", got)
	}
}

func TestProtectChoosesTheChecks(t *testing.T) {
	const tags = pi.FieldAppTag | pi.FieldRefTag
	want := []pi.Field{pi.FieldGuard | tags, pi.FieldGuard | tags, tags, 0, pi.FieldGuard, pi.FieldGuard | tags, 0, 0}
	for p := range Protect(8) {
		if got, ok := p.Checks(); got != want[p] || ok != (p < 6) {
			t.Errorf("PROTECT %d checks %v, %v", p, got, ok)
		}
	}
}

func TestBuildingAndParsingACDBAllocatesNothing(t *testing.T) {
	var header [16]byte
	if n := testing.AllocsPerRun(100, func() {
		c := RW{LBA: 8, Blocks: 1}.CDB16()
		copy(header[:], c.Bytes())
		c = NewCDB(header[:], nil)
		if _, ok := c.RW(); !ok {
			t.Fatal("not a READ")
		}
	}); n != 0 {
		t.Errorf("%v allocations", n)
	}
}
