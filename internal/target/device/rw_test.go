package device

import (
	"bytes"
	"fmt"
	"math"
	"os"
	"syscall"
	"testing"

	"github.com/iserctl/iserctl/iscsi/scsi"
	"github.com/iserctl/iserctl/pi"
)

func read(lba uint64, blocks uint32) scsi.CDB { return scsi.RW{LBA: lba, Blocks: blocks}.CDB16() }

func write(lba uint64, blocks uint32) scsi.CDB {
	return scsi.RW{Write: true, LBA: lba, Blocks: blocks}.CDB16()
}

func TestEveryCDBSizeReachesTheSameBlocks(t *testing.T) {
	for _, piType := range []pi.Type{pi.None, pi.Type1, pi.Type2, pi.Type3} {
		for _, blockSize := range []int{512, 4096} {
			r := newRig(t, piType, blockSize)
			for i, pair := range [][2]string{
				{"0a 000102 03 00", "88 00 0000000000000102 00000003 0000"},
				{"2a 18 00000102 00 0003 00", "08 000102 03 00"},
				{"aa 00 00000102 00000003 0000", "28 18 00000102 00 0003 00"},
				{"8a 00 0000000000000102 00000003 0000", "a8 00 00000102 00000003 0000"},
			} {
				want := random(3*blockSize + i)[i:]
				r.out(cdb(pair[0]), want)
				r.wantGood()
				got := r.in(cdb(pair[1]), len(want))
				r.wantGood()
				r.wantResidual(0)
				if stored, _ := r.stored(0x102, 3); !bytes.Equal(got, want) || !bytes.Equal(stored, want) {
					t.Errorf("type %d, %d bytes, %v: other data", piType, blockSize, pair)
				}
			}
		}
	}
}

func TestLBAsPast32BitsDoNotWrap(t *testing.T) {
	r := serve(t, openUnit(t, memoryDir(t), pi.None, 512, 1<<32+8))
	want := random(512)
	r.out(write(1<<32+7, 1), want)
	if !bytes.Equal(r.in(read(1<<32+7, 1), 512), want) || !bytes.Equal(r.in(read(7, 1), 512), make([]byte, 512)) {
		t.Error("the block is elsewhere")
	}
	r.prepare(read(1<<32, 4), In, 2048)
	r.c.FailPI(pi.Mismatch{Block: 3, Field: pi.FieldGuard})
	if got := r.c.Sense(); !bytes.Equal(got, unhex("72 0b 1001 000000 0c 000a8000 0000000100000003")) {
		t.Errorf("sense % x", got)
	}
}

func TestBlocksPastTheEndAreRefused(t *testing.T) {
	r := newRig(t, pi.Type1, 512)
	for _, c := range []scsi.CDB{
		read(rigBlocks, 1), read(rigBlocks-1, 2), read(rigBlocks+1, 0), read(math.MaxUint64, 2), read(1<<63, 1),
		write(rigBlocks, 1), cdb("35 00 00001000 00 0001 00"), cdb("91 00 ffffffffffffffff 00000002 0000"),
	} {
		r.in(c, 1024)
		r.wantRefused(scsi.CodeLBAOutOfRange)
		r.wantResidual(1024)
	}
}

func TestTransferLimitIsExactlyWhatBlockLimitsSays(t *testing.T) {
	for _, blockSize := range []int{512, 4096} {
		r := newRig(t, pi.Type1, blockSize)
		limits, err := scsi.ParseBlockLimits(r.in(scsi.InquiryVPD(scsi.PageBlockLimits, 255), 255))
		check(t, err)
		if got := r.in(read(0, limits.MaxTransfer), 1<<20); len(got) != 1<<20 {
			t.Errorf("read %d bytes", len(got))
		}
		r.in(read(0, limits.MaxTransfer+1), 1<<20+blockSize)
		r.wantRefused(scsi.CodeInvalidFieldInCDB)
	}
}

func TestExpectedLengthCutsAReadAndLeavesAResidual(t *testing.T) {
	for _, piType := range []pi.Type{pi.None, pi.Type1} {
		r := newRig(t, piType, 512)
		data := random(1024)
		r.out(write(0, 2), data)
		for _, expected := range []int{0, 200, 512, 700, 1024, 10000} {
			got := r.in(read(0, 2), expected)
			r.wantGood()
			r.wantResidual(expected - 1024)
			if !bytes.Equal(got, data[:min(expected, 1024)]) {
				t.Errorf("for %d bytes: got %d, or other ones", expected, len(got))
			}
		}
		r.in(read(0, 0), 512)
		r.wantGood()
		r.wantResidual(512)
	}
}

func TestExpectedLengthCutsAWriteOnlyBetweenBlocks(t *testing.T) {
	for expected, landed := range map[int]int{0: 0, 200: 0, 512: 512, 700: 0, 10000: 1024} {
		r := newRig(t, pi.Type1, 512)
		data := random(expected)
		r.out(write(0, 2), data)
		if expected < 1024 && expected%512 != 0 {
			r.wantRefused(scsi.CodeInvalidFieldInIU)
		} else {
			r.wantGood()
		}
		r.wantResidual(expected - 1024)
		if got, _ := r.stored(0, 4); !bytes.Equal(got, append(data[:landed], make([]byte, 2048-landed)...)) {
			t.Errorf("with %d bytes, other than %d landed", expected, landed)
		}
	}
}

func TestWriteThatWasNotAnnouncedIsRefused(t *testing.T) {
	r := newRig(t, pi.None, 512)
	for c, dir := range map[scsi.CDB]Direction{write(0, 1): In, write(1, 1): None, scsi.Unmap(24): In} {
		r.prepare(c, dir, 512)
		r.wantRefused(scsi.CodeInvalidFieldInIU)
	}
}

func TestReadThatWasNotAnnouncedMovesNothingAndOverflows(t *testing.T) {
	r := newRig(t, pi.None, 512)
	for c, size := range map[scsi.CDB]int{read(0, 1): 512, scsi.Inquiry(36): 36} {
		r.prepare(c, Out, 512)
		r.wantGood()
		r.wantResidual(-size)
	}
}

func TestFileErrorIsAMediumErrorWithItsCause(t *testing.T) {
	r := newRig(t, pi.Type1, 512)
	check(t, os.Truncate(r.unit.Path()+".protection", 0))
	r.in(read(0, 1), 512)
	r.wantSense(scsi.Sense{Key: scsi.KeyMediumError, Code: scsi.CodeReadError})
	r.out(write(0, 1), random(512))
	r.wantSense(scsi.Sense{Key: scsi.KeyMediumError, Code: scsi.CodeWriteError})
	if r.c.Err() == nil {
		t.Error("no cause")
	}
	if r.wantReady(); r.c.Err() != nil {
		t.Error("the cause outlived its command")
	}
}

func TestFullDiskIsReportedAsNoSpace(t *testing.T) {
	r := newRig(t, pi.Type1, 512)
	r.prepare(write(0, 1), Out, 512)
	r.c.finishIO(fmt.Errorf("write: %w", syscall.ENOSPC), scsi.CodeWriteError)
	r.wantSense(scsi.Sense{Key: scsi.KeyDataProtect, Code: scsi.CodeNoSpace})
}

// A truncated image fails each sync, which shows which commands make one.
func TestFlushFUAAndStopReachTheSync(t *testing.T) {
	r := newRig(t, pi.Type1, 512)
	check(t, os.Truncate(r.unit.Path(), 4096))
	for c, syncs := range map[scsi.CDB]bool{
		scsi.SynchronizeCache():                            true,
		cdb("91 02 0000000000000001 00000001 0000"):        true,
		scsi.RW{Write: true, FUA: true, Blocks: 1}.CDB16(): true,
		scsi.RW{FUA: true, Blocks: 1}.CDB16():              true,
		write(0, 1):                                        false,
		cdb("1b 00 00 00 00 00"):                           true,  // stop
		cdb("1b 00 00 00 04 00"):                           false, // stop, NO_FLUSH
		cdb("1b 00 00 00 01 00"):                           false, // start
	} {
		if rw, _ := c.RW(); rw.Write {
			r.out(c, random(512))
		} else {
			r.in(c, 512)
		}
		if syncs {
			r.wantSense(scsi.Sense{Key: scsi.KeyMediumError, Code: scsi.CodeWriteError})
		} else {
			r.wantGood()
		}
	}
}

func TestTryExecuteWritesAndSyncsOnlyInMemory(t *testing.T) {
	for _, dir := range []string{t.TempDir(), memoryDir(t)} {
		r := serve(t, openUnit(t, dir, pi.None, 512, 8))
		for c, way := range map[scsi.CDB]Direction{
			write(0, 1): Out, scsi.SynchronizeCache(): None, scsi.RW{FUA: true, Blocks: 1}.CDB16(): In,
		} {
			r.prepare(c, way, 512)
			if got := r.TryExecute(&r.c); got != r.unit.InMemory() {
				t.Errorf("% x in %s: TryExecute = %v", c.Bytes(), dir, got)
			}
			r.wantGood()
		}
	}
}

func TestReadAndWriteAllocateNothing(t *testing.T) {
	for _, dir := range []string{t.TempDir(), memoryDir(t)} {
		r := serve(t, openUnit(t, dir, pi.Type1, 512, 8))
		c := &Command{Expected: 8 * 520, Data: make([]byte, 4096), Tuples: make([]byte, 64)}
		if n := testing.AllocsPerRun(100, func() {
			for _, out := range []bool{true, false} {
				c.CDB = scsi.RW{Write: out, Protect: scsi.ProtectAll, Blocks: 8}.CDB16()
				c.Read, c.Write = !out, out
				if !r.Prepare(c) && !r.TryExecute(c) {
					r.Execute(c)
				}
				if c.Status != scsi.StatusGood || c.DataLen != 4096 {
					t.Fatal("the command did not run")
				}
			}
		}); n != 0 {
			t.Errorf("%s: %v allocations", dir, n)
		}
	}
}
