package device

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/iserctl/iserctl/internal/target/store"
	"github.com/iserctl/iserctl/iscsi/scsi"
	"github.com/iserctl/iserctl/pi"
)

func (r *rig) unmap(ranges ...scsi.Range) {
	r.t.Helper()
	list := scsi.AppendUnmap(nil, ranges...)
	r.out(scsi.Unmap(uint16(len(list))), list)
}

func TestUnmapLeavesZerosWithTuplesOfAllOnes(t *testing.T) {
	r := newRig(t, pi.Type1, 512)
	r.out(write(0, 4), random(2048))
	data, tuples := r.stored(0, 4)
	r.unmap(scsi.Range{LBA: 3, Blocks: 1}, scsi.Range{LBA: rigBlocks}, scsi.Range{LBA: 1, Blocks: 1})
	r.wantGood()
	r.wantResidual(0)
	for _, i := range []int{1, 3} {
		clear(data[i*512:][:512])
		copy(tuples[i*8:], unhex("ffffffffffffffff"))
	}
	if gotData, gotTuples := r.stored(0, 4); !bytes.Equal(gotData, data) || !bytes.Equal(gotTuples, tuples) {
		t.Errorf("tuples % x, or the data is wrong", gotTuples)
	}
}

func TestUnmapWithOneBadRangeChangesNothing(t *testing.T) {
	r := serve(t, openUnit(t, memoryDir(t), pi.None, 512, 1<<21))
	r.out(write(0, 1), random(512))
	for _, tc := range []struct {
		more []scsi.Range
		want scsi.Code
	}{
		{[]scsi.Range{{LBA: 1 << 21, Blocks: 1}}, scsi.CodeLBAOutOfRange},
		{[]scsi.Range{{LBA: 1<<64 - 1, Blocks: 2}}, scsi.CodeLBAOutOfRange},
		{[]scsi.Range{{Blocks: 1 << 20}}, scsi.CodeInvalidParameter},
		{make([]scsi.Range, maxUnmapRanges), scsi.CodeInvalidParameter},
	} {
		r.unmap(append([]scsi.Range{{Blocks: 1}}, tc.more...)...)
		r.wantRefused(tc.want)
	}
	r.out(scsi.Unmap(23), scsi.AppendUnmap(nil, scsi.Range{Blocks: 1})[:23]) // half a range is none
	r.wantGood()
	r.out(scsi.Unmap(24), make([]byte, 8))
	r.wantRefused(scsi.CodeInvalidFieldInIU)
	if got, _ := r.stored(0, 1); !bytes.Equal(got, random(512)) {
		t.Error("the block changed")
	}
}

func TestWriteSameCountsTheReferenceTagAcross32Bits(t *testing.T) {
	const lba = 1<<32 - 1
	block := bytes.Repeat([]byte{0xff}, 512)
	r := serve(t, openUnit(t, memoryDir(t), pi.Type1, 512, 3<<31))
	for _, tc := range []struct {
		protect     scsi.Protect
		tuple, want string
	}{
		{scsi.ProtectNone, "", "e6a1 0000 ffffffff e6a1 0000 00000000 e6a1 0000 00000001"},
		{scsi.ProtectAll, "e6a1 1234 ffffffff", "e6a1 1234 ffffffff e6a1 1234 00000000 e6a1 1234 00000001"},
	} {
		r.out(scsi.WriteSame{Protect: tc.protect, LBA: lba, Blocks: 3}.CDB16(), slices.Concat(block, unhex(tc.tuple)))
		r.wantGood()
		if data, tuples := r.stored(lba, 3); !bytes.Equal(data, bytes.Repeat(block, 3)) || !bytes.Equal(tuples, unhex(tc.want)) {
			t.Errorf("WRPROTECT %d: tuples % x", tc.protect, tuples)
		}
	}
	r.out(scsi.WriteSame{Protect: scsi.ProtectAll, LBA: lba + 9, Blocks: 3}.CDB16(), slices.Concat(block, unhex("e6a1 0000 00000009")))
	r.wantSense(scsi.Sense{Key: scsi.KeyAbortedCommand, Code: scsi.CodeRefTagCheck, HasInfo: true, Info: lba + 9})
}

func TestWriteSameOfNoBlocksIsRefused(t *testing.T) {
	r := newRig(t, pi.None, 512)
	r.out(scsi.WriteSame{}.CDB16(), random(512))
	r.wantRefused(scsi.CodeInvalidFieldInCDB)
}

func TestWriteSameTakesExactlyOneBlock(t *testing.T) {
	r := newRig(t, pi.None, 512)
	for _, n := range []int{0, 256, 1024} {
		r.out(scsi.WriteSame{Blocks: 2}.CDB16(), random(n))
		r.wantRefused(scsi.CodeInvalidFieldInIU)
	}
}

func TestReadOnlyUnitSaysSoAndRefusesEveryChange(t *testing.T) {
	u, err := store.Open(filepath.Join(memoryDir(t), "disk.img"), store.Options{Size: 4096, ReadOnly: true})
	check(t, err)
	defer u.Close()
	r := serve(t, u)
	r.wantBytes(cdb("1a 08 08 00 04 00"), "17 00 90 00")
	for _, c := range []scsi.CDB{write(0, 1), cdb("0a 000000 01"), scsi.Unmap(512), scsi.WriteSame{Blocks: 1}.CDB16()} {
		r.out(c, random(512))
		r.wantSense(scsi.Sense{Key: scsi.KeyDataProtect, Code: scsi.CodeWriteProtected})
	}
	for _, c := range []scsi.CDB{read(0, 1), scsi.SynchronizeCache()} {
		r.in(c, 512)
		r.wantGood()
	}
}

func TestGrowthIsReportedOnceToEveryNexus(t *testing.T) {
	a := newRig(t, pi.Type1, 512)
	b := connect(t, a.server, "b")
	check(t, os.Truncate(a.unit.Path(), 2*rigBlocks*512))
	_, err := a.unit.Grow()
	check(t, err)
	b.wantAttention(scsi.CodeReset)
	for _, r := range []*rig{a, b} {
		r.wantAttention(scsi.CodeCapacityChanged)
		r.wantBytes(scsi.ReadCapacity10(), "00001fff 00000200")
	}
}

func TestUnitsAnswerOnlyAtTheirChosenNumbers(t *testing.T) {
	units := []*store.LUN{openUnit(t, memoryDir(t), pi.None, 512, 1), openUnit(t, memoryDir(t), pi.None, 512, 2)}
	s, err := New(nil)
	check(t, err)
	serveAs := func(numbers ...int) error {
		_, err := s.Set([]Export{{Number: numbers[0], LUN: units[0]}, {Number: numbers[1], LUN: units[1]}})
		return err
	}
	for _, numbers := range [][]int{{7, 7}, {0, -1}, {0, scsi.MaxLUNNumber + 1}} {
		if serveAs(numbers...) == nil {
			t.Errorf("serves LUNs %v", numbers)
		}
	}
	check(t, serveAs(7, 300))
	r := connect(t, s, "a")
	r.wantBytes(scsi.ReportLUNs(255), "00000010 00000000 0007000000000000 412c000000000000")
	r.wantBytes(scsi.Inquiry(1), "7f")
	r.lun = 0x412c << 48
	r.wantAttention(scsi.CodeReset)
	r.wantBytes(scsi.ReadCapacity10(), "00000001 00000200")
}
