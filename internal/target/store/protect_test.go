package store

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/internal/target/simdisk"
	"github.com/iserctl/iserctl/internal/target/vfs"
	"github.com/iserctl/iserctl/pi"
)

// transcript is a LUN's log. Warnings start with "warning: ".
type transcript struct {
	mu   sync.Mutex
	text string
}

func (s *transcript) listen(o Options) Options {
	o.Logf = func(format string, args ...any) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.text += fmt.Sprintf(format+"\n", args...)
	}
	o.Warnf = func(format string, args ...any) { o.Logf("warning: "+format, args...) }
	return o
}

func (s *transcript) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.text
}

func (s *transcript) expect(t testing.TB, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(s.String(), part) {
			t.Errorf("the log lacks %q:\n%s", part, s)
		}
	}
}

// protect opens a LUN with Protect, in a synctest bubble, and waits for the pass to end or be held up.
func protect(t *testing.T, path string, o Options) (*LUN, *transcript) {
	t.Helper()
	log := new(transcript)
	o.Protect = true
	l, err := Open(path, log.listen(o))
	check(t, err)
	t.Cleanup(func() { l.Close() })
	synctest.Wait()
	return l, log
}

// byHand gives l a pass that moves only when the test calls its step.
func byHand(l *LUN) error {
	l.protects = true
	p, err := newPass(l, new(transcript).listen(Options{}))
	if err == nil {
		l.pass, p.cancel = p, func() {}
		close(p.done)
	}
	return err
}

func noise(size int) []byte {
	return randomRun(&LUN{format: format{blockSize: 512}}, 0, size/512, 9).data
}

// putSim makes a file on a simulated disk, and leaves it unsynced.
func putSim(t testing.TB, disk *simdisk.Disk, path string, b []byte) vfs.File {
	t.Helper()
	fsys := disk.Process()
	f, err := fsys.Open(path, os.O_RDWR|os.O_CREATE)
	check(t, err)
	check(t, errors.Join(f.Truncate(int64(len(b))), f.Sync(), fsys.SyncDir(path), writeAt(f, b, 0)))
	return f
}

// survey verifies a whole LUN.
func survey(t testing.TB, l *LUN) (data []byte, sum pi.Result) {
	t.Helper()
	for lba := uint64(0); lba < l.Blocks(); lba += 256 {
		r := mustRead(t, l, lba, int(min(256, l.Blocks()-lba)))
		result := pi.Verify(l.params(lba), r.data, r.tuples)
		if !result.OK() {
			t.Fatalf("from LBA %d: %+v", lba, result.First)
		}
		data, sum.Verified, sum.Escaped = append(data, r.data...), sum.Verified+result.Verified, sum.Escaped+result.Escaped
	}
	return data, sum
}

func TestProtectCoversTheDataAndKeepsTheHoles(t *testing.T) {
	for _, o := range []Options{{}, {BlockSize: 4096, PIType: new(pi.Type2)}, {PIType: new(pi.Type3), ReadOnly: true}} {
		synctest.Test(t, func(t *testing.T) {
			path := diskPath(t)
			put(t, path, noise(8192))
			check(t, os.Truncate(path, 3<<20))
			patch(t, path, 16384, make([]byte, 4096)) // zeros, but no hole
			patch(t, path, 2<<20-4096, noise(12288))
			image, room := contents(t, path), allocated(t, path)

			l, log := protect(t, path, o)
			data, result := survey(t, l)
			if want := 24576 / l.blockSize; result.Verified != want || !bytes.Equal(data, image) || allocated(t, path) != room {
				t.Errorf("%d blocks are protected, not %d, or the image has changed", result.Verified, want)
			}
			log.expect(t, fmt.Sprintf("done, 100%% of 3MiB; %d tuples made", result.Verified))
			if _, left := snap(t, path)["disk.img"+protectingSuffix]; left {
				t.Error("the cursor is left")
			}
		})
	}
}

// lseek calls such room a hole until somebody reads it.
func TestProtectCoversPreallocatedRoom(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, err := os.Create(diskPath(t))
		check(t, err)
		defer f.Close()
		check(t, errors.Join(f.Truncate(3<<20), unix.Fallocate(int(f.Fd()), 0, 1<<20, 64<<10)))
		l, _ := protect(t, f.Name(), Options{})
		survey(t, l)
		l.Extents(0, func(e Extent) bool {
			if !e.Hole && bytes.Equal(mustRead(t, l, e.LBA, 1).tuples, ones(8)) {
				t.Errorf("%+v is unprotected", e)
			}
			return true
		})
	})
}

func TestProtectLeavesTheTuplesOfAThinLUNThin(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := diskPath(t)
		put(t, path, nil)
		check(t, os.Truncate(path, 4<<40))
		patch(t, path, 0, make([]byte, 4096)) // the first tuple is all zeros, which trades places
		patch(t, path, 3<<40, noise(4096))
		l, log := protect(t, path, Options{})
		log.expect(t, "16 tuples made")
		for _, lba := range []uint64{0, 3 << 31} {
			if r := mustRead(t, l, lba, 16); pi.Verify(l.params(lba), r.data, r.tuples) != (pi.Result{Verified: 8, Escaped: 8}) {
				t.Errorf("the tuples at LBA %d are %x", lba, r.tuples)
			}
		}
		if n := allocated(t, path+tuplesSuffix); n > 64<<10 {
			t.Errorf("the tuples take %d bytes", n)
		}
	})
}

func TestProtectReplacesNoTuple(t *testing.T) {
	for piType, escaped := range map[pi.Type]int{pi.Type1: 2, pi.Type3: 1} {
		synctest.Test(t, func(t *testing.T) {
			var kept []byte
			for _, tuple := range []uint64{0x1234_0007_00000000, 0, 0x1234_ffff_ffffffff, 0xffff_ffff_00000003} {
				kept = binary.BigEndian.AppendUint64(kept, tuple)
			}
			path := snapshot{"disk.img": noise(4096), "disk.img.protection": slices.Concat(ones(16), kept, ones(16))}.restore(t)
			l, log := protect(t, path, Options{PIType: &piType})
			if got := mustRead(t, l, 2, 4).tuples; !bytes.Equal(got, kept) {
				t.Errorf("the tuples are now %x", got)
			}
			log.expect(t, "4 tuples made", fmt.Sprintf("warning: protecting: %d blocks stay unprotected", escaped))
		})
	}
}

func TestSmallWriteIntoAHoleLeavesNoAllocatedBlockUnprotected(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, _ := protect(t, memoryPath(t), Options{Size: 1 << 20})
		mustWrite(t, l, 11, 7, 1)
		if _, result := survey(t, l); result.Verified != 16 {
			t.Errorf("%d blocks are protected", result.Verified)
		}
	})
}

func TestProtectResumesAfterAKillAndLooksAgainAfterAPowerLoss(t *testing.T) {
	for seed, fault := range []func(*simdisk.Disk){(*simdisk.Disk).Kill, nil, (*simdisk.Disk).PowerLoss} {
		synctest.Test(t, func(t *testing.T) {
			disk := simdisk.New(uint64(seed), 512)
			putSim(t, disk, simImage, noise(64<<10))
			l := open(t, simImage, Options{FS: disk.Process(), RegionSize: 16 << 10})
			check(t, errors.Join(byHand(l), l.pass.step(t.Context()), l.pass.cursor.Sync()))
			if fault != nil {
				fault(disk)
			}
			l.Close()
			plain := new(transcript)
			check(t, open(t, simImage, plain.listen(Options{FS: disk.Process()})).Close())

			l, log := protect(t, simImage, Options{FS: disk.Process()})
			if _, result := survey(t, l); result.Verified != 128 {
				t.Errorf("%d blocks are protected", result.Verified)
			}
			if seed < 2 {
				plain.expect(t, "warning: some blocks are still unprotected")
				log.expect(t, "resuming at LBA 32, 25% of 64KiB", "96 tuples made")
			} else if strings.Contains(log.String(), "resuming") {
				t.Errorf("it trusted the cursor:\n%s", log)
			}
		})
	}
}

func TestNoTupleOutlastsAnImageThatWasNotSynced(t *testing.T) {
	for seed := range uint64(8) {
		disk := simdisk.New(seed, 512)
		putSim(t, disk, simImage, noise(64<<10))
		l := open(t, simImage, Options{FS: disk.Process()})
		check(t, errors.Join(byHand(l), l.pass.step(t.Context()), l.tuples.file.Sync()))
		disk.PowerLoss()
		l.Close()
		if _, result := survey(t, open(t, simImage, Options{FS: disk.Process()})); result.Verified != 128 {
			t.Errorf("%d blocks are protected", result.Verified)
		}
	}
}

func TestNoTupleOutlastsADiscardOnAFullDisk(t *testing.T) {
	for seed := range uint64(8) {
		disk := simdisk.New(seed, 512)
		putSim(t, disk, simImage, noise(8192))
		l := open(t, simImage, Options{FS: disk.Process()})
		check(t, byHand(l))
		disk.Before(func(call, path string) error {
			if call == "write" && path == simImage+dirtySuffix {
				return unix.ENOSPC
			}
			return nil
		})
		check(t, errors.Join(l.Unmap(1, 3), l.pass.step(t.Context()), l.tuples.file.Sync()))
		disk.Before(nil)
		disk.PowerLoss()
		l.Close()
		survey(t, open(t, simImage, Options{FS: disk.Process()}))
	}
}

// writeBlank writes a block with no protection, which gives the pass more to do.
func (m *model) writeBlank() {
	lba := m.IntN(modelBlocks)
	if lba/regionBlocks == m.quiet {
		return
	}
	data := make([]byte, m.lun.blockSize)
	binary.BigEndian.PutUint64(data, m.Uint64())
	m.history[lba] = append(m.history[lba], version{data: data})
	if m.lun.Write(uint64(lba), data, ones(pi.TupleLen)) == nil {
		m.clock++
		m.history[lba][len(m.history[lba])-1].acked = m.clock
	}
}

func TestProtectingThroughPowerLossesAndKillsLeavesEachBlockOldOrNew(t *testing.T) {
	var made uint64
	sum := eachModel(t, 10, 25, func(m *model) {
		stillBad := m.spoil()
		check(m, byHand(m.lun))
		p, killed := m.lun.pass, m.IntN(3) == 0
		m.arm(80, map[bool]func(){true: m.disk.Kill, false: m.disk.PowerLoss}[killed])
		for m.fuse.Load() > 0 {
			switch m.IntN(10) {
			case 0:
				m.flush()
				rest()
			case 1, 2:
				m.write()
			case 3, 4, 5:
				m.writeBlank()
			default:
				p.next %= modelBlocks
				_ = p.step(m.Context())
			}
		}
		m.disk.Before(nil)
		made += p.made
		m.reopen()
		stillBad()
		m.verify(killed)
	})
	if made < 500 || sum.Dropped == 0 || sum.Kills == 0 {
		t.Errorf("%d tuples made, and %+v", made, sum)
	}
}

func TestWriteOrDiscardInTheMiddleOfAStepKeepsItsTuples(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := open(t, snapshot{"disk.img": noise(16384)}.restore(t), Options{})
		check(t, byHand(l))
		want, image, changed := randomRun(l, 8, 8, 1), l.image, make(chan error, 2)
		l.image = slowReads{image, func(_, _ int64) error { // the pass has seen blank tuples
			go func() { changed <- l.Write(8, want.data, want.tuples) }()
			go func() { changed <- l.Unmap(17, 2) }()
			synctest.Wait()
			return nil
		}}
		check(t, errors.Join(l.pass.step(t.Context()), <-changed, <-changed))
		l.image = image
		if !mustRead(t, l, 8, 8).equal(want) || !mustRead(t, l, 17, 2).equal(unwritten(l, 2)) {
			t.Error("the pass has replaced their tuples")
		}
	})
}

// slowReads is a file whose reads a test can delay or fail.
type slowReads struct {
	vfs.File
	before func(off, end int64) error
}

func (f slowReads) Pread(b []byte, off int64) (int, error) {
	if err := f.before(off, off+int64(len(b))); err != nil {
		return 0, err
	}
	return f.File.Pread(b, off)
}

func TestProtectRestsOnlyWhileInitiatorsAreBusy(t *testing.T) {
	for busy, want := range map[bool]time.Duration{false: 2 * time.Second, true: 8 * time.Second} {
		synctest.Test(t, func(t *testing.T) {
			log := new(transcript)
			l := open(t, snapshot{"disk.img": noise(20 * 4096)}.restore(t), Options{RegionSize: 4096})
			check(t, byHand(l))
			l.pass.logf = log.listen(Options{}).Logf
			l.image = slowReads{l.image, func(_, _ int64) error {
				if time.Sleep(100 * time.Millisecond); busy {
					_ = l.TryRead(l.pass.next, make([]byte, 512), make([]byte, 8))
				}
				return nil
			}}
			began := time.Now()
			check(t, l.pass.run(t.Context()))
			if took := time.Since(began); took != want {
				t.Errorf("20 reads of 100 ms took %v, not %v", took, want)
			}
			log.expect(t, "protecting: at LBA ")
		})
	}
}

func TestProtectPassesOverBadSectors(t *testing.T) {
	log := new(transcript)
	l := open(t, snapshot{"disk.img": noise(8192)}.restore(t), Options{})
	check(t, byHand(l))
	image := l.image
	l.pass.warnf, l.image = log.listen(Options{}).Warnf, slowReads{image, func(off, end int64) error {
		if off <= 1024 && 1024 < end {
			return unix.EIO
		}
		return nil
	}}
	check(t, l.pass.run(t.Context()))
	l.image = image
	if _, result := survey(t, l); result.Verified != 15 {
		t.Errorf("%d blocks are protected", result.Verified)
	}
	log.expect(t, "1 blocks stay unprotected, because they cannot be read")
}

func TestProtectWaitsForRoomAndTakesUpGrowth(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		disk := simdisk.New(1, 512)
		makeSparse(t, disk, Options{Size: 8192, BlockSize: 512, PIType: new(pi.Type1)})
		putSim(t, disk, simImage, noise(8192))
		disk.Fill(8<<20, false)
		l, log := protect(t, simImage, Options{FS: disk.Process()})
		log.expect(t, "warning: protecting: held up at LBA 0")
		disk.Heal()
		time.Sleep(firstRetry)
		synctest.Wait()
		log.expect(t, "done, 100% of 8KiB; 16 tuples made")

		putSim(t, disk, simImage, noise(12288))
		_, err := l.Grow()
		check(t, err)
		synctest.Wait()
		log.expect(t, "done, 100% of 12KiB; 8 tuples made")
	})
}

func TestConversionKeepsDataAndIdentityWhereverItIsCutShort(t *testing.T) {
	for _, powerLoss := range []bool{false, true} {
		for seed, calls := uint64(1), 0; calls <= 0; seed++ { // until the fuse outlasts the calls
			synctest.Test(t, func(t *testing.T) {
				disk := simdisk.New(seed, 512)
				old := open(t, simImage, Options{FS: disk.Process(), Size: 8192, PIType: new(pi.None)})
				want := mustWrite(t, old, 0, 16, 1)
				check(t, old.Sync())
				putSim(t, disk, simImage+tuplesSuffix, make([]byte, 128)) // stale
				disk.Kill()
				calls = int(seed)
				disk.Before(func(call, path string) error {
					if call == "write" && (path == simImage+intentSuffix+tempSuffix || path == simImage+dirtySuffix+tempSuffix) {
						return nil // there are many, and all alike
					}
					if calls--; calls == 0 {
						map[bool]func(){false: disk.Kill, true: disk.PowerLoss}[powerLoss]()
					}
					return nil
				})
				if l, err := Open(simImage, Options{FS: disk.Process(), Protect: true, PIType: new(pi.Type3)}); err == nil {
					synctest.Wait()
					l.Close()
				}
				disk.Before(nil)
				either := open(t, simImage, Options{FS: disk.Process()})
				if !powerLoss && either.LostWrites("") {
					t.Errorf("seed %d: a kill passes for a loss", seed)
				}
				check(t, either.Close())

				l, _ := protect(t, simImage, Options{FS: disk.Process(), PIType: new(pi.Type3)})
				if data, result := survey(t, l); l.ID() != old.ID() || l.PIType() != pi.Type3 || result.Verified != 16 || !bytes.Equal(data, want.data) {
					t.Errorf("seed %d: %+v with %d protected blocks, or other data", seed, l.format, result.Verified)
				}
			})
		}
	}
}

func TestOnlyProtectChangesAPIType(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path := diskPath(t)
		check(t, open(t, path, Options{Size: 4096, PIType: new(pi.None)}).Close())
		refuse(t, path, Options{PIType: new(pi.Type1)}, "add --protect")
		refuse(t, path, Options{PIType: new(pi.None), Protect: true}, "leave one out")
		l, log := protect(t, path, Options{})
		log.expect(t, "from PI type 0 to type 1")
		check(t, l.Close())
		refuse(t, path, Options{PIType: new(pi.Type2), Protect: true}, "converts only type 0")
	})
}

// refuse demands that Open fails with these words.
func refuse(t testing.TB, path string, o Options, words string) {
	t.Helper()
	l, err := Open(path, o)
	if err == nil {
		l.Close()
	}
	if err == nil || !strings.Contains(err.Error(), words) || strings.Contains(err.Error(), "%!") {
		t.Errorf("got %v, want %q", err, words)
	}
}

func FuzzParseCursor(f *testing.F) {
	f.Add([]byte("4096                \n"), uint64(8192))
	f.Fuzz(func(t *testing.T, b []byte, blocks uint64) {
		if lba := parseCursor(b, blocks); lba > blocks {
			t.Errorf("LBA %d of %d", lba, blocks)
		}
	})
}
