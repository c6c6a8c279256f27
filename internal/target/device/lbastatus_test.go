package device

import (
	"bytes"
	"slices"
	"testing"

	"github.com/iserctl/iserctl/iscsi/scsi"
	"github.com/iserctl/iserctl/pi"
)

func TestLBAStatusStartsAtTheLBAAndFitsItsRoom(t *testing.T) {
	r := serve(t, openUnit(t, memoryDir(t), pi.Type1, 512, 1024))
	r.out(write(8, 8), random(4096))
	const first, second, third = "0000000000000003 00000005 01000000", "0000000000000008 00000008 00000000", "0000000000000010 000003f0 01000000"
	for n, want := range map[int]string{
		12: "00000014 00000000 00000000",
		24: "00000014 00000000" + first,
		42: "00000024 00000000" + first + second + "0000",
		72: "00000034 00000000" + first + second + third + "0000000000000000 0000000000000000",
	} {
		if got := r.in(scsi.GetLBAStatus(3, uint32(n)), n); !bytes.Equal(got, unhex(want)) {
			t.Errorf("in %d bytes: % x", n, got)
		}
	}
	r.in(scsi.GetLBAStatus(1024, 24), 24)
	r.wantRefused(scsi.CodeLBAOutOfRange)
}

func TestLBAStatusCutsARunThatPasses32Bits(t *testing.T) {
	r := serve(t, openUnit(t, memoryDir(t), pi.Type1, 512, 3<<31))
	got := scsi.ParseLBAStatus(nil, r.in(scsi.GetLBAStatus(0, 1024), 1024))
	want := []scsi.LBAStatus{
		{Range: scsi.Range{Blocks: 0xffff0000}, Allocation: scsi.Deallocated},
		{Range: scsi.Range{LBA: 0xffff0000, Blocks: 3<<31 - 0xffff0000}, Allocation: scsi.Deallocated},
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %v", got)
	}
}

func TestWriteSame32IsForType2AndTakesItsTags(t *testing.T) {
	same := scsi.WriteSame32{WriteSame: scsi.WriteSame{Unmap: true, Protect: scsi.ProtectAll, LBA: 5, Blocks: 2}, RefTag: 0x70}
	wire := slices.Concat(make([]byte, 512), unhex("0000 1234 00000070"))
	r := newRig(t, pi.Type2, 512)
	r.out(same.CDB(), wire)
	r.wantGood()
	if _, tuples := r.stored(5, 2); !bytes.Equal(tuples, unhex("0000 1234 00000070 0000 1234 00000071")) {
		t.Errorf("tuples % x", tuples)
	}
	same.RefTag++
	r.out(same.CDB(), wire)
	r.wantSense(scsi.Sense{Key: scsi.KeyAbortedCommand, Code: scsi.CodeRefTagCheck, HasInfo: true, Info: 5})

	r = newRig(t, pi.Type1, 512)
	r.out(same.CDB(), wire)
	r.wantRefused(scsi.CodeInvalidOpcode)
}
