package device

import (
	"bytes"
	"fmt"
	"slices"
	"testing"

	"github.com/iserctl/iserctl/iscsi/scsi"
	"github.com/iserctl/iserctl/pi"
)

// counting returns n blocks of the bytes 0 to 255, twice. Their guard is 0x4f10.
func counting(n int) []byte {
	b := make([]byte, n*512)
	for i := range b {
		b[i] = byte(i)
	}
	return b
}

func interleave(data, tuples []byte) (wire []byte) {
	for i := range len(tuples) / 8 {
		wire = slices.Concat(wire, data[i*512:][:512], tuples[i*8:][:8])
	}
	return wire
}

func piError(code scsi.Code, lba uint64) scsi.Sense {
	return scsi.Sense{Key: scsi.KeyAbortedCommand, Code: code, HasInfo: true, Info: lba}
}

func TestUnprotectedWriteGetsTuplesFromTheTarget(t *testing.T) {
	for _, piType := range []pi.Type{pi.Type1, pi.Type2} {
		r := newRig(t, piType, 512)
		r.out(write(8, 2), counting(2))
		if _, got := r.stored(8, 2); !bytes.Equal(got, unhex("4f10 0000 00000008  4f10 0000 00000009")) {
			t.Errorf("type %d: tuples % x", piType, got)
		}
	}
}

// Each field of the second block's tuple is spoiled in turn, under each type and
// PROTECT value. What is not checked must cross unchanged.
func TestProtectAndTypeDecideWhatIsCaught(t *testing.T) {
	const guard, app, ref = scsi.CodeGuardCheck, scsi.CodeAppTagCheck, scsi.CodeRefTagCheck
	byProtect := [][]scsi.Code{{guard, app, ref}, {guard, app, ref}, {app, ref}, {}, {guard}, {guard, app, ref}}
	for piType, byType := range map[pi.Type][]scsi.Code{pi.Type1: {guard, ref}, pi.Type2: {guard, app, ref}, pi.Type3: {guard}} {
		for protect := range scsi.Protect(6) {
			for code, at := range map[scsi.Code]int{0: -1, guard: 9, app: 11, ref: 15} {
				t.Run(fmt.Sprintf("type%d/protect%d/%04x", piType, protect, uint16(code)), func(t *testing.T) {
					r := serve(t, openUnit(t, memoryDir(t), piType, 512, 16))
					rw := scsi.RW{Protect: protect, LBA: 8, Blocks: 2, RefTag: 0xffffffff, AppTag: 0xaa01, AppMask: 0x00ff}
					build, tuples := scsi.RW.CDB16, unhex("4f10 5501 00000008  4f10 5501 00000009")
					if piType == pi.Type2 {
						build, tuples = scsi.RW.CDB32, unhex("4f10 5501 ffffffff  4f10 5501 00000000")
					}
					if at >= 0 {
						tuples[at] ^= 0x80
					}
					caught := slices.Contains(byType, code) && slices.Contains(byProtect[protect], code)
					verdict := func(got, want []byte) {
						t.Helper()
						if r.wantResidual(0); caught {
							r.wantSense(piError(code, 9))
						} else if r.wantGood(); !bytes.Equal(got, want) {
							t.Error("the bytes changed on the way")
						}
					}

					wire := counting(2)
					if protect != scsi.ProtectNone {
						wire, rw.Write = interleave(wire, tuples), true
						r.out(build(rw), wire)
						data, stored := r.stored(8, 2)
						if verdict(interleave(data, stored), wire); caught && !bytes.Equal(data, make([]byte, 1024)) {
							t.Error("part of a bad write was stored")
						}
					}
					check(t, r.unit.Write(8, counting(2), tuples))
					rw.Write = false
					verdict(r.in(build(rw), len(wire)), wire)
				})
			}
		}
	}
}

func TestShortReadOfType2ChecksOnlyTheGuard(t *testing.T) {
	r := newRig(t, pi.Type2, 512)
	check(t, r.unit.Write(8, counting(2), unhex("4f10 0001 12345678  4f11 0001 12345679")))
	r.in(read(8, 2), 1024)
	r.wantSense(piError(scsi.CodeGuardCheck, 9))
}

func TestUnwrittenBlocksReadWithEscapeTuples(t *testing.T) {
	r := newRig(t, pi.Type1, 4096)
	got := r.in(scsi.RW{Protect: scsi.ProtectAll, LBA: 5, Blocks: 1}.CDB16(), 4104)
	if r.wantGood(); !bytes.Equal(got, append(make([]byte, 4096), unhex("ffffffffffffffff")...)) {
		t.Errorf("ends in % x", got[4090:])
	}
}

func TestPartOfABlockIsCheckedWhole(t *testing.T) {
	r := newRig(t, pi.Type1, 512)
	check(t, r.unit.Write(8, counting(1), unhex("4f10 0000 00000007")))
	r.in(read(8, 1), 200)
	r.wantSense(piError(scsi.CodeRefTagCheck, 8))
	r.wantResidual(0)
}

func TestProtectionThatTheUnitCannotGiveIsRefused(t *testing.T) {
	one := func(p scsi.Protect) scsi.RW { return scsi.RW{Protect: p, Blocks: 1} }
	for _, tc := range []struct {
		piType pi.Type
		cdb    scsi.CDB
		want   scsi.Code
	}{
		{pi.None, one(1).CDB16(), scsi.CodeInvalidFieldInCDB},
		{pi.None, one(3).CDB16(), scsi.CodeInvalidFieldInCDB},
		{pi.Type1, one(6).CDB16(), scsi.CodeInvalidFieldInCDB},
		{pi.Type2, one(7).CDB32(), scsi.CodeInvalidFieldInCDB},
		{pi.Type2, one(1).CDB16(), scsi.CodeInvalidOpcode},
		{pi.Type2, cdb("7f 00 0000000000 18 0009 20 00 00000000"), scsi.CodeInvalidOpcode}, // no second half
		{pi.None, one(0).CDB32(), scsi.CodeInvalidOpcode},
		{pi.Type1, one(1).CDB32(), scsi.CodeInvalidOpcode},
		{pi.Type3, one(1).CDB32(), scsi.CodeInvalidOpcode},
	} {
		r := newRig(t, tc.piType, 512)
		r.in(tc.cdb, 520)
		r.wantRefused(tc.want)
	}
}

func TestProtectedCommandWithAWrongLengthIsRefused(t *testing.T) {
	r := newRig(t, pi.Type1, 512)
	for _, expected := range []int{0, 520, 1024, 1041, 1560} {
		for _, dir := range []Direction{In, Out} {
			r.prepare(scsi.RW{Write: dir == Out, Protect: scsi.ProtectAll, Blocks: 2}.CDB16(), dir, expected)
			r.wantRefused(scsi.CodeInvalidFieldInIU)
			r.wantResidual(0)
		}
	}
}

func TestUnitAttentionOnAProtectedCommandHasNoResidual(t *testing.T) {
	r := connect(t, newRig(t, pi.Type1, 512).server, "b")
	r.in(scsi.RW{Protect: scsi.ProtectAll, Blocks: 1}.CDB16(), 520)
	r.wantSense(scsi.Sense{Key: scsi.KeyUnitAttention, Code: scsi.CodeReset})
	r.wantResidual(0)
}
