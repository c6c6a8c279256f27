package store

import (
	"bytes"
	"fmt"
	"testing"
	"testing/synctest"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/internal/target/simdisk"
)

func addFaults(sum *simdisk.Faults, f simdisk.Faults) {
	*sum = simdisk.Faults{
		PowerLosses: sum.PowerLosses + f.PowerLosses, Kills: sum.Kills + f.Kills,
		Dropped: sum.Dropped + f.Dropped, Torn: sum.Torn + f.Torn, Reordered: sum.Reordered + f.Reordered,
		NoSpace: sum.NoSpace + f.NoSpace, WriteErrors: sum.WriteErrors + f.WriteErrors, SyncErrors: sum.SyncErrors + f.SyncErrors,
	}
}

// eachModel runs rounds of a test on LUNs of every format.
func eachModel(t *testing.T, seeds uint64, rounds int, round func(*model)) (sum simdisk.Faults) {
	repairs := 0
	for seed := range seeds {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				m := newModel(t, seed)
				m.reopen()
				for range rounds {
					round(m)
				}
				addFaults(&sum, m.disk.Faults())
				repairs += m.repairs
			})
		})
	}
	if t.Logf("%+v; %d tuples repaired", sum, repairs); repairs == 0 && sum.SyncErrors == 0 { // a rewrite leaves none
		t.Error("no fault parted a block from its tuple")
	}
	return sum
}

// restart opens the LUN again, and now and then cuts its recovery short first.
func (m *model) restart() {
	for m.IntN(4) == 0 {
		fault := []func(){m.disk.PowerLoss, m.disk.Kill}[m.IntN(2)]
		m.nested = true
		m.arm(12, fault)
		m.reopen()
		if m.disk.Before(nil); m.fuse.Load() > 0 {
			fault()
		}
		m.nested = false
	}
	m.reopen()
}

func TestThousandPowerLossesLeaveEachBlockOldOrNew(t *testing.T) {
	sum := eachModel(t, 20, 50, func(m *model) {
		stillBad := m.spoil()
		if m.IntN(4) == 0 { // the marks of a dead process count too
			m.arm(40, m.disk.Kill)
			m.work()
			m.nested = true
			m.arm(30, m.disk.PowerLoss)
			if m.reopen() {
				m.work()
			}
			m.disk.Before(nil)
			m.nested = false
		} else {
			m.arm(60, []func(){m.disk.PowerLoss, m.disk.Snapshot}[m.IntN(2)])
			m.work()
		}
		m.restart()
		stillBad()
		m.verify(false)
	})
	if sum.PowerLosses < 1000 || sum.Dropped == 0 || sum.Torn == 0 || sum.Reordered == 0 {
		t.Errorf("too few faults: %+v", sum)
	}
}

func TestFullDiskLeavesEachBlockOldOrNew(t *testing.T) {
	sum := eachModel(t, 6, 15, func(m *model) {
		stillBad := m.spoil()
		m.disk.Fill(m.Int64N(12)*4096, m.IntN(4) > 0)
		m.arm(60, func() {})
		m.work()
		stillBad()
		m.verify(true)
		for range m.IntN(3) {
			switch m.IntN(3) {
			case 0:
				m.disk.PowerLoss()
				m.reopen()
				m.verify(false)
				continue
			case 1:
				m.disk.Kill()
			}
			m.reopen()
			m.verify(true)
		}
		m.disk.Heal()
	})
	if sum.NoSpace == 0 {
		t.Error("the disk was never full")
	}
}

func TestFailingDiskLeavesEachBlockOldOrNew(t *testing.T) {
	sum := eachModel(t, 6, 15, func(m *model) {
		stillBad := m.spoil()
		before := m.disk.Faults().SyncErrors
		m.disk.Fail(0.1)
		m.arm(80, func() {})
		m.work()
		m.disk.Heal()
		stillBad()
		m.verify(true)
		if m.lun.Sync() != nil && m.IntN(2) == 0 {
			m.disk.Kill()
		}
		m.reopen()
		if m.verify(m.disk.Faults().SyncErrors == before); m.IntN(2) == 0 {
			m.disk.PowerLoss()
			m.reopen()
			m.verify(false)
		}
	})
	if sum.WriteErrors == 0 || sum.SyncErrors == 0 || sum.Dropped == 0 {
		t.Errorf("too few faults: %+v", sum)
	}
}

func TestPowerLossWhileALUNIsMadeOrGrownLeavesOneThatOpens(t *testing.T) {
	for seed, calls := uint64(1), 0; calls <= 0; seed++ { // until the fuse outlasts the calls
		disk := simdisk.New(seed, 512)
		calls = int(seed)
		disk.Before(func(call, path string) error {
			if call == "write" && (path == simImage+intentSuffix+tempSuffix || path == simImage+dirtySuffix+tempSuffix) {
				return nil // there are many, and all alike
			}
			if calls--; calls == 0 {
				disk.PowerLoss()
			}
			return nil
		})
		for _, size := range []int64{4096, 1 << 20} {
			l, err := Open(simImage, Options{FS: disk.Process(), Size: size})
			if err == nil {
				err = l.Close()
			}
			if err != nil {
				l = open(t, simImage, Options{FS: disk.Process(), Size: size})
				if !mustRead(t, l, 0, int(size/512)).equal(unwritten(l, int(size/512))) {
					t.Fatalf("seed %d: the blocks are not as new", seed)
				}
				check(t, l.Close())
			}
		}
	}
}

func TestFailedSyncGivesNoBlockANewGuard(t *testing.T) {
	disk := simdisk.New(1, 512)
	l, err := Open(simImage, Options{FS: disk.Process(), Size: 1 << 20})
	check(t, err)
	w := mustWrite(t, l, 0, 64, 1)
	disk.Before(func(call, path string) error {
		if call == "sync" && path == simImage {
			return unix.EIO
		}
		return nil
	})
	if l.Close() == nil {
		t.Fatal("the sync did not fail")
	}
	disk.Before(nil)
	disk.Spoil(simImage, 0, 1)
	l = open(t, simImage, Options{FS: disk.Process()})
	if !l.LostWrites("") || !bytes.Equal(mustRead(t, l, 0, 64).tuples, w.tuples) {
		t.Error("the loss is not reported, or a tuple changed")
	}
}
