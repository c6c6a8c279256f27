package store

import (
	"bytes"
	"errors"
	"os"
	"testing"
	"testing/synctest"

	"github.com/iserctl/iserctl/internal/target/simdisk"
	"github.com/iserctl/iserctl/pi"
)

const simState = "/nowhere"

func onDevice(disk *simdisk.Disk) Options { return Options{FS: disk.Process(), StateDir: simState} }

func putDevice(t testing.TB, disk *simdisk.Disk, path, id string, b []byte) {
	t.Helper()
	check(t, putSim(t, disk, path, b).Sync())
	disk.MakeDevice(path, id)
}

func TestSideFilesFollowADeviceToItsNextName(t *testing.T) {
	disk := simdisk.New(1, 512)
	putDevice(t, disk, "sdb", "wwid one", noise(8192))
	first := open(t, "sdb", onDevice(disk))
	want := mustWrite(t, first, 0, 16, 1)
	check(t, errors.Join(first.Close(), disk.Process().Rename("sdb", "sdc")))
	putDevice(t, disk, "sdb", "wwid two", noise(8192))

	if l := open(t, "sdc", onDevice(disk)); l.ID() != first.ID() || !mustRead(t, l, 0, 16).equal(want) {
		t.Error("the device has lost its identity or its tuples")
	}
	if l := open(t, "sdb", onDevice(disk)); l.ID() == first.ID() || !bytes.Equal(mustRead(t, l, 0, 16).tuples, ones(128)) {
		t.Error("another device has got the identity or the tuples")
	}
}

func TestTuplesOfAnotherDeviceAreRefusedBeforeRecoveryChangesThem(t *testing.T) {
	for _, tc := range []struct {
		id     string
		blocks int
		fault  bool
	}{{"", 1, false}, {"", 1, true}, {"serial shared", 1024, false}} {
		disk := simdisk.New(1, 512)
		putDevice(t, disk, "sdb", tc.id, make([]byte, 512<<10))
		l := open(t, "sdb", onDevice(disk))
		want := mustWrite(t, l, 0, tc.blocks, 1)
		if check(t, l.Sync()); tc.fault {
			disk.PowerLoss()
		}
		l.Close()
		check(t, disk.Process().Rename("sdb", "away"))
		putDevice(t, disk, "sdb", tc.id, noise(512<<10))
		refuse(t, "sdb", onDevice(disk), "is another device or was overwritten")

		check(t, disk.Process().Rename("away", "sdb"))
		if l := open(t, "sdb", onDevice(disk)); !mustRead(t, l, 0, tc.blocks).equal(want) {
			t.Errorf("%+v: the right device has lost its tuples", tc)
		}
		check(t, disk.Process().Remove("sdb"))
	}
}

func TestLoopDeviceOverAnotherFileOfTheSameNameIsRefused(t *testing.T) {
	disk := simdisk.New(1, 512)
	putDevice(t, disk, "loop0", "loop /a at 0", make([]byte, 8192))
	l := open(t, "loop0", onDevice(disk))
	mustWrite(t, l, 0, 8, 1)
	check(t, errors.Join(l.Sync(), disk.Process().Rename("loop0", "away"), disk.Process().SyncDir("away")))
	disk.PowerLoss()
	putDevice(t, disk, "loop0", "loop /a at 0", noise(8192))
	refuse(t, "loop0", onDevice(disk), "is another device or was overwritten")
}

// Each path to a disk is a device of its own, whose exclusive open keeps nobody from the others.
func TestASecondPathToAServedDiskIsRefused(t *testing.T) {
	for _, piType := range []pi.Type{pi.None, pi.Type1} {
		disk := simdisk.New(1, 512)
		putDevice(t, disk, "sdb", "wwid one", noise(8192))
		putDevice(t, disk, "sdc", "wwid one", noise(8192))
		o := onDevice(disk)
		o.PIType = &piType
		first := open(t, "sdb", o)
		o = onDevice(disk)
		refuse(t, "sdc", o, "is being served already")
		o.Protect = true // the first would go on writing without tuples
		refuse(t, "sdc", o, "is being served already")
		check(t, first.Close())
		check(t, open(t, "sdc", o).Close())
	}
}

func TestDamagedDeviceIsStillServed(t *testing.T) {
	for id, want := range map[string]string{"": "has no serial number", "wwid one": "differs from its tuples in 1 of 1 places"} {
		disk := simdisk.New(1, 512)
		putDevice(t, disk, "sdb", id, make([]byte, 8192))
		l := open(t, "sdb", onDevice(disk))
		mustWrite(t, l, 0, map[bool]int{true: 2, false: 1}[id == ""], 1)
		check(t, l.Close())
		disk.Spoil("sdb", 0, 1)
		logOf(t, "sdb", onDevice(disk)).expect(t, "warning: sdb "+want)
	}
}

func TestDeviceGrowsWithItsOldContentAndNeverShrinks(t *testing.T) {
	disk := simdisk.New(1, 4096)
	putDevice(t, disk, "lv", "dm one", noise(8192+512))
	l := open(t, "lv", onDevice(disk))
	putSim(t, disk, "lv", noise(12288+512))
	if grew, err := l.Grow(); !grew || l.BlockSize() != 4096 || l.Blocks() != 3 {
		t.Fatalf("%d blocks of %d bytes: %v", l.Blocks(), l.BlockSize(), err)
	}
	check(t, l.Close())
	putSim(t, disk, "lv", noise(16384))
	logOf(t, "lv", onDevice(disk)).expect(t, "grown from 12KiB to 16KiB")

	putSim(t, disk, "lv", noise(8192))
	refuse(t, "lv", onDevice(disk), "never shrinks")
	putSim(t, disk, "lv", noise(16384))
	tuples, err := disk.Process().Open(l.base+tuplesSuffix, os.O_RDWR)
	check(t, errors.Join(err, tuples.Truncate(2*pi.TupleLen)))
	refuse(t, "lv", onDevice(disk), "is short")
}

func TestDeviceRefusalsNameTheFix(t *testing.T) {
	disk := simdisk.New(1, 512)
	putDevice(t, disk, "sdb", "wwid one", noise(8192))
	putDevice(t, disk, "loop0", "", nil)
	refuse(t, "sdb", Options{FS: disk.Process()}, "give --state-dir")
	refuse(t, "sdb", Options{FS: disk.Process(), StateDir: simState, Size: 16384}, "leave out --size")
	refuse(t, "loop0", onDevice(disk), "is empty")
	refuse(t, "/dev/mapper/vg-inactive", onDevice(disk), "there is no device")
}

func TestDeviceComesThroughPowerLossesAndKills(t *testing.T) {
	for seed := range uint64(4) {
		synctest.Test(t, func(t *testing.T) {
			m := newModel(t, 2+5*seed) // none of these has files yet
			putDevice(t, m.disk, simImage, "wwid one", make([]byte, m.options.Size))
			m.options.StateDir = simState
			m.reopen()
			for round := range 20 {
				stillBad := m.spoil()
				m.arm(60, []func(){m.disk.Kill, m.disk.PowerLoss}[round%2])
				m.work()
				m.reopen()
				stillBad()
				m.verify(round%2 == 0)
			}
			if m.repairs == 0 {
				t.Error("no fault parted a block from its tuple")
			}
		})
	}
}
