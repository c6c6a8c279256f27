package scsi

import (
	"bytes"
	"fmt"
	"math"
	"os/exec"
	"strings"
	"testing"
)

// sgSends returns what a program of sg3-utils says it sends, with runs of spaces
// made one. /dev/null takes no SCSI command, so the program then fails.
func sgSends(t *testing.T, tool string, args ...string) string {
	t.Helper()
	if _, err := exec.LookPath(tool); err != nil {
		t.Skipf("%s is missing: install sg3-utils", tool)
	}
	out, _ := exec.CommandContext(t.Context(), tool, append(args, "-vvvv", "/dev/null")...).CombinedOutput()
	return strings.Join(strings.Fields(string(out)), " ")
}

// spelled gives a CDB as sg3-utils prints one.
func spelled(c CDB) string { return fmt.Sprintf("[% x]", c.Bytes()) }

// dumped gives data as the lines of a hex dump.
func dumped(b []byte) (lines []string) {
	for ; len(b) > 0; b = b[min(len(b), 16):] {
		lines = append(lines, fmt.Sprintf("% x", b[:min(len(b), 16)]))
	}
	return lines
}

func TestUnmapFollowsTheStandardsTables(t *testing.T) {
	list := AppendUnmap(nil, Range{0x0102030405060708, 0x090a0b0c}, Range{7, 1})
	want := "0026 0020 00000000 0102030405060708 090a0b0c 00000000 0000000000000007 00000001 00000000"
	if !bytes.Equal(list, unhex(want)) || len(list) != UnmapLen(2) {
		t.Errorf("built % x, want %s", list, want)
	}
	c := Unmap(uint16(len(list)))
	if !bytes.Equal(c.Bytes(), unhex("42 00 00000000 00 0028 00")) {
		t.Errorf("built % x", c.Bytes())
	}
}

func TestWriteSameIsWhatSg3UtilsSends(t *testing.T) {
	short := WriteSame{Protect: ProtectAll, LBA: 0x01020304, Blocks: 0x0506}
	long := WriteSame{Unmap: true, LBA: 0x0102030405060708, Blocks: 0x090a0b0c}
	for args, tc := range map[string]struct {
		w   WriteSame
		cdb CDB
	}{
		"--10 --wrprotect=1 --lba=0x01020304 --num=0x0506":       {short, must(short.CDB10())},
		"--16 --unmap --lba=0x0102030405060708 --num=0x090a0b0c": {long, long.CDB16()},
	} {
		mustMention(t, sgSends(t, "sg_write_same", strings.Fields("--xferlen=512 "+args)...), spelled(tc.cdb))
		if got, ok := tc.cdb.WriteSame(); !ok || got != tc.w {
			t.Errorf("%s parses as %+v, %v", args, got, ok)
		}
	}
}

func TestWriteSame32IsWhatSg3UtilsSends(t *testing.T) {
	w := WriteSame32{WriteSame: WriteSame{Unmap: true, Protect: ProtectAll, LBA: 0x0102030405060708, Blocks: 0x090a0b0c}}
	sent := sgSends(t, "sg_write_same", strings.Fields("--xferlen=520 --32 --unmap --wrprotect=1 --lba=0x0102030405060708 --num=0x090a0b0c")...)
	mustMention(t, sent, spelled(w.CDB()))
	w.RefTag, w.AppTag, w.AppMask = 0x11223344, 0x5566, 0x7788
	c := w.CDB()
	if got, ok := c.WriteSame32(); !ok || got != w || !bytes.Equal(c.Bytes()[20:28], unhex("11223344 5566 7788")) {
		t.Errorf("% x parses as %+v, %v", c.Bytes(), got, ok)
	}
}

func TestWriteSame10NeverTruncates(t *testing.T) {
	// A count cut to 0 would mean the rest of the LUN.
	for _, w := range []WriteSame{{Blocks: 1 << 16}, {LBA: 1 << 32, Blocks: 1}, {LBA: math.MaxUint32, Blocks: 2}} {
		if _, ok := w.CDB10(); ok {
			t.Errorf("%+v fits 10 bytes", w)
		}
	}
}

func TestStartStopUnitIsWhatSg3UtilsSends(t *testing.T) {
	mustMention(t, sgSends(t, "sg_start", "--start"), spelled(StartStopUnit(true)))
	mustMention(t, sgSends(t, "sg_start", "--stop"), spelled(StartStopUnit(false)))
}

func TestDiscardingAllocatesNothing(t *testing.T) {
	buf := make([]byte, UnmapLen(1))
	if n := testing.AllocsPerRun(100, func() {
		unmap, same := Unmap(uint16(len(AppendUnmap(buf[:0], Range{8, 1})))), WriteSame{Blocks: 1}.CDB16()
		copy(buf, unmap.Bytes())
		copy(buf, same.Bytes())
	}); n != 0 {
		t.Errorf("%v allocations", n)
	}
}
