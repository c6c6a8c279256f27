//go:build guest

package guest

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/pi"
	"github.com/iserctl/iserctl/test/internal/harness"
	"github.com/iserctl/iserctl/test/internal/peer"
)

// A protectedLUN has cellSize bytes, and PI on the wire to its device. Either end may be Linux or iserctl.
type protectedLUN struct {
	harness.Format
	t         *testing.T
	rig       *harness.Rig
	url, file string   // both targets keep the tuples in FILE.protection
	flags     []string // with which iserctl reaches url

	device   string
	disk     *harness.Disk
	refusal  syscall.Errno          // what the device makes of a PI error
	reported func(fields ...string) // waits for a line of the initiator's log
	data     []byte                 // what the LUN should hold
}

// The blocks that go bad.
const badData, badTuple, badOnTheWire = 100, 200, 300

func (l *protectedLUN) use(device string, refusal syscall.Errno) {
	l.device, l.disk, l.refusal, l.reported = device, harness.OpenDevice(l.t, device), refusal, func(...string) {}
}

// checkCell is what each cell of the matrix must pass.
func (l *protectedLUN) checkCell() {
	l.verifiedIO()
	l.expectScrub(0)
	l.inspect(badTuple)
	l.spoilMedium()
	l.expectScrub(0, badData, badTuple)
	l.spoilWire()
	l.heal()
	l.zero(l.BlockSize, 1<<20)
	const discarded = 512 << 10
	l.erase(unix.BLKDISCARD, cellSize-discarded, discarded) // both targets punch a hole
	l.expectScrub(discarded)                                // so zeroed blocks have valid tuples
}

func (l *protectedLUN) verifiedIO() {
	verifyMixedSizes(l.t, l.device, l.file, 0, l.BlockSize)
	l.fill()
}

// fill writes the LUN with the largest commands that the initiator makes.
func (l *protectedLUN) fill() {
	l.data = harness.Random(1, cellSize)
	l.disk.Write(0, l.data)
	l.expectData()
}

func (l *protectedLUN) expectData() {
	l.t.Helper()
	l.disk.Expect(0, l.data)
	if !bytes.Equal(readFile(l.t, l.file), l.data) {
		l.t.Fatal("the target's file differs from what was read")
	}
}

// expectScrub checks that so many bytes are unprotected, that these blocks are bad, and that the rest are good.
func (l *protectedLUN) expectScrub(unprotected int, bad ...int64) {
	l.t.Helper()
	got := harness.ParseScrub(l.t, l.rig.Run(append([]string{"scrub", l.url, "--json"}, l.flags...)...), min(len(bad), 1))
	if got.Unprotected != int64(unprotected/l.BlockSize) || got.Good != int64((cellSize-unprotected)/l.BlockSize-len(bad)) ||
		!slices.EqualFunc(got.BadBlocks, bad, func(b harness.BadBlock, lba int64) bool { return b.LBA == lba }) {
		l.t.Errorf("scrub found %+v, want %d unprotected bytes and the bad blocks %v", got, unprotected, bad)
	}
}

// inspect checks that the tuple in the target's file fits its block, and that "iserctl inspect" shows it.
func (l *protectedLUN) inspect(lba int) {
	l.t.Helper()
	stored := pi.DecodeTuple(readFile(l.t, l.file+".protection")[lba*pi.TupleLen:])
	if stored.Guard != pi.Guard(l.block(lba)) || stored.AppTag != 0 || l.PIType == 1 && stored.RefTag != uint32(lba) {
		l.t.Errorf("block %d has the tuple %+v", lba, stored)
	}
	out := l.rig.Must(append([]string{"inspect", l.url, "--lba", fmt.Sprint(lba)}, l.flags...)...).Stdout
	if !strings.Contains(out, fmt.Sprintf("guard 0x%04x", stored.Guard)) || !strings.Contains(out, fmt.Sprintf("ref_tag 0x%08x", stored.RefTag)) {
		l.t.Errorf("the file has %+v, and inspect printed:\n%s", stored, out)
	}
}

func (l *protectedLUN) offset(lba int) int64 { return int64(lba * l.BlockSize) }
func (l *protectedLUN) block(lba int) []byte { return l.data[l.offset(lba):][:l.BlockSize] }

// expectRefused reads a bad block, with good ones around it so that the finder must count to it.
func (l *protectedLUN) expectRefused(lba int, field pi.Field, finder string) {
	l.t.Helper()
	l.disk.ExpectError(l.refusal, l.offset(lba-2), 4*l.BlockSize)
	l.reported(fmt.Sprint("lba=", lba), "op=read", "field="+field.String(), "found_by="+finder)
}

func (l *protectedLUN) spoilMedium() {
	flipBit(l.t, l.file, l.offset(badData)+7)
	l.expectRefused(badData, pi.FieldGuard, "target")
	field, at := pi.FieldRefTag, pi.TupleLen-1
	if l.PIType == 3 { // nobody checks its reference tag
		field, at = pi.FieldGuard, 0
	}
	flipBit(l.t, l.file+".protection", int64(badTuple*pi.TupleLen+at))
	l.expectRefused(badTuple, field, "target")
}

func flipBit(t *testing.T, file string, off int64) {
	t.Helper()
	b := readFile(t, file)[off:][:1]
	b[0] ^= 1
	f, err := os.OpenFile(file, os.O_WRONLY, 0)
	check(t, err)
	defer f.Close()
	_, err = f.WriteAt(b, off)
	check(t, err)
}

// spoilWire damages the third block of a read and of a write. The write must not be stored.
func (l *protectedLUN) spoilWire() {
	at := 2*(l.BlockSize+pi.TupleLen) + 5
	peer.SpoilWire(l.t, at, func() { l.expectRefused(badOnTheWire, pi.FieldGuard, "initiator") })
	peer.SpoilWire(l.t, at, func() {
		if err := l.disk.TryWrite(l.offset(badOnTheWire-2), harness.Random(2, 4*l.BlockSize)); !errors.Is(err, l.refusal) {
			l.t.Errorf("a write that was spoiled on the wire gave %v, want %v", err, l.refusal)
		}
	})
	l.reported(fmt.Sprint("lba=", badOnTheWire), "op=write", "field=guard", "found_by=target")
	l.disk.Expect(l.offset(badOnTheWire-2), l.data[l.offset(badOnTheWire-2):][:4*l.BlockSize])
}

// heal writes the blocks that went bad on the medium.
func (l *protectedLUN) heal() {
	for _, lba := range []int{badData, badTuple} {
		copy(l.block(lba), harness.Random(byte(lba), l.BlockSize))
		l.disk.Write(l.offset(lba), l.block(lba))
	}
	l.expectData()
}

// repair spoils the data of a block, and has it mended from a backup.
func (l *protectedLUN) repair(lba int) {
	l.t.Helper()
	backup, tuples := l.rig.Path("backup.img"), readFile(l.t, l.file+".protection")
	check(l.t, os.WriteFile(backup, l.data, 0o600))
	flipBit(l.t, l.file, l.offset(lba)+7)
	l.rig.Must(append([]string{"scrub", l.url, "--repair-from", backup, "--lba", fmt.Sprint(lba - 2), "--blocks", "4"}, l.flags...)...)
	if !bytes.Equal(readFile(l.t, l.file), l.data) || !bytes.Equal(readFile(l.t, l.file+".protection"), tuples) {
		l.t.Errorf("the repair of block %d has left other data or other tuples", lba)
	}
}

func (l *protectedLUN) zero(off, n int) {
	l.t.Helper()
	l.erase(unix.BLKZEROOUT, off, n)
}

// erase makes the request of blkdiscard, after which the bytes must be zeros.
func (l *protectedLUN) erase(request uintptr, off, n int) {
	l.t.Helper()
	f, err := os.OpenFile(l.device, os.O_WRONLY, 0)
	check(l.t, err)
	defer f.Close()
	span := [2]uint64{uint64(off), uint64(n)}
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, f.Fd(), request, uintptr(unsafe.Pointer(&span))); errno != 0 {
		l.t.Fatalf("erase %d bytes at %d: %v", n, off, errno)
	}
	clear(l.data[off:][:n])
	l.expectData()
}
