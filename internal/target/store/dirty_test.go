package store

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/internal/target/simdisk"
	"github.com/iserctl/iserctl/internal/target/vfs"
	"github.com/iserctl/iserctl/pi"
)

// sim is a LUN of four regions of 1 MiB on a simulated disk.
type sim struct {
	*LUN
	*simdisk.Disk
	t       *testing.T
	options Options
	log     []string
}

const mib = 2048 // blocks

func newSim(t *testing.T) *sim {
	s := &sim{Disk: simdisk.New(1, 512), t: t, options: Options{Size: 4 << 20, RegionSize: 1 << 20}}
	s.restart()
	return s
}

// restart is a clean stop and a start, unless the process has died.
func (s *sim) restart() {
	s.t.Helper()
	if s.LUN != nil {
		s.Close()
	}
	s.log, s.options.FS = nil, s.Process()
	s.options.Logf = func(format string, args ...any) { s.log = append(s.log, fmt.Sprintf(format, args...)) }
	s.LUN = open(s.t, simImage, s.options)
}

func (s *sim) logged(part string) bool { return strings.Contains(strings.Join(s.log, "\n"), part) }

func (s *sim) marked() []extent {
	b, err := readHead(s.Process(), simImage+dirtySuffix, dirtyLen)
	check(s.t, err)
	return parseDirty(b, s.Blocks(), s.blockSize)
}

func (s *sim) good(lba uint64) bool {
	r := mustRead(s.t, s.LUN, lba, 1)
	return pi.Verify(s.params(lba), r.data, r.tuples).OK()
}

// damage writes and flushes a block, and then changes its data on the disk.
func (s *sim) damage(lba uint64) run {
	w := mustWrite(s.t, s.LUN, lba, 1, 7)
	check(s.t, s.Sync())
	s.Spoil(simImage, s.offset(lba), 1)
	w.data[0] ^= 1
	return w
}

func bubble(t *testing.T, test func(*sim)) {
	synctest.Test(t, func(t *testing.T) { test(newSim(t)) })
}

func TestBlockInAMarkedRegionGetsANewGuardAndKeepsItsTags(t *testing.T) {
	for _, readOnly := range []bool{false, true} {
		bubble(t, func(s *sim) {
			want := s.damage(mib + 5)
			s.PowerLoss()
			s.options.ReadOnly = readOnly
			s.restart()
			binary.BigEndian.PutUint16(want.tuples, pi.Guard(want.data))
			if got := mustRead(t, s.LUN, mib+5, 1); !got.equal(want) || s.Repaired() != 1 || !s.LostWrites("") {
				t.Errorf("the tuple is % x, want % x; %d repaired", got.tuples, want.tuples, s.Repaired())
			}
			if !s.logged("from LBA 2053 to 2053") || !s.logged("gave 1 blocks a new guard") || len(s.marked()) > 0 {
				t.Errorf("the log is %q, and %v is still marked", s.log, s.marked())
			}
		})
	}
}

func TestDamageStaysBadUnlessTheCacheWasLostWhileItsRegionWasMarked(t *testing.T) {
	for name, then := range map[string]func(*sim){
		"a kill":                        func(s *sim) { s.Kill() },
		"a kill, a start, a power loss": func(s *sim) { s.Kill(); s.restart(); s.PowerLoss() },
		"a clean stop and a power loss": func(s *sim) { check(t, s.Close()); s.PowerLoss() },
		"a rest and a power loss":       func(s *sim) { rest(); s.PowerLoss() },
		"writes to another region and a power loss": func(s *sim) {
			for range 25 {
				mustWrite(t, s.LUN, mib, 1, 1)
				time.Sleep(sweepInterval / 10)
			}
			s.PowerLoss()
		},
	} {
		bubble(t, func(s *sim) {
			s.damage(mib - 1)
			then(s)
			if s.restart(); s.good(mib - 1) {
				t.Errorf("after %s the block passes", name)
			}
		})
	}
}

func TestRegionStaysMarkedUntilAFlushAndThenForTwoSecondsAtMost(t *testing.T) {
	bubble(t, func(s *sim) {
		mustWrite(t, s.LUN, mib-1, 2, 1)
		time.Sleep(time.Hour)
		if got := s.marked(); !slices.Equal(got, []extent{{0, mib}, {mib, 2 * mib}}) {
			t.Errorf("before a flush: %v", got)
		}
		check(t, s.Sync())
		time.Sleep(2*time.Second + time.Millisecond)
		if got := s.marked(); len(got) > 0 {
			t.Errorf("after it: %v", got)
		}
	})
}

func TestQueuedWritesShareOneSyncOfTheMap(t *testing.T) {
	bubble(t, func(s *sim) {
		r := emptyRun(s.LUN, 1)
		for region := range uint64(3) {
			if err := s.TryWrite(region*mib, r.data, r.tuples); !errors.Is(err, ErrWouldBlock) {
				t.Fatalf("TryWrite: %v", err)
			}
		}
		if mustWrite(t, s.LUN, 0, 1, 1); len(s.marked()) != 3 {
			t.Errorf("marked: %v", s.marked())
		}
	})
}

func TestBusyRegionIsMarkedOnce(t *testing.T) {
	bubble(t, func(s *sim) {
		var syncs atomic.Int32
		s.Before(func(call, path string) error {
			if call == "sync" && path == simImage+dirtySuffix {
				syncs.Add(1)
			}
			return nil
		})
		for range 100 {
			mustWrite(t, s.LUN, 0, 1, 1)
			check(t, s.Sync())
			time.Sleep(sweepInterval / 3)
		}
		if n := syncs.Load(); n != 1 {
			t.Errorf("%d syncs of the map", n)
		}
	})
}

// The bytes are spelled out from docs/files.md, with the sum from zlib.
func TestRegionHas64MiB(t *testing.T) {
	l := open(t, memoryPath(t), Options{Size: 256 << 20})
	mustWrite(t, l, 64*mib+9, 1, 1)
	want, _ := hex.DecodeString("0000000000020000" + "00020000" + "efce0328")
	if got := contents(t, l.path+dirtySuffix); !bytes.Equal(got, append(want, make([]byte, 131072-16)...)) {
		t.Errorf("%d bytes, of which the first are % x", len(got), got[:32])
	}
}

func TestFullMapMakesRoomByASync(t *testing.T) {
	bubble(t, func(s *sim) {
		s.LUN, s.Disk, s.options = nil, simdisk.New(1, 512), Options{Size: 64 << 40}
		s.restart()
		for i := range uint64(maxMarks - 1) { // as by writes, whose data would only take time
			s.dirty.markOf(i)
		}
		const last = 64<<40/512 - 1
		mustWrite(t, s.LUN, last/2, 1, 1)
		if n := len(s.marked()); n != maxMarks {
			t.Errorf("%d marks", n)
		}
		mustWrite(t, s.LUN, last, 1, 1)
		if got := s.marked(); !slices.Equal(got, []extent{{last + 1 - 64*mib, last + 1}}) || s.syncs.started.Load() != 1 {
			t.Errorf("%d marks after %d syncs", len(got), s.syncs.started.Load())
		}
	})
}

func TestWritersAndFlushesAtOnceLeaveNoBadBlock(t *testing.T) {
	for seed := range uint64(8) {
		s := &sim{Disk: simdisk.New(seed, 512), t: t, options: Options{Size: 256 << 10, RegionSize: 8192}}
		s.restart()
		var calls atomic.Int32
		s.Before(func(string, string) error {
			if calls.Add(1) == 400 {
				s.PowerLoss()
			}
			return nil
		})
		var wg sync.WaitGroup
		for g := range uint64(4) {
			wg.Go(func() {
				for i, err := g, error(nil); err == nil; i += 7 {
					r := randomRun(s.LUN, i*13%500, 3, byte(i))
					if err = s.Write(i*13%500, r.data, r.tuples); err == nil && g == 0 {
						err = s.Sync()
						_, _ = s.dirty.clearSynced(false)
					}
				}
			})
		}
		wg.Wait()
		s.restart()
		if r := mustRead(t, s.LUN, 0, 512); !pi.Verify(s.params(0), r.data, r.tuples).OK() {
			t.Errorf("seed %d: a block is bad", seed)
		}
	}
}

// badFS is a file system whose image cannot be read at one byte.
type badFS struct {
	vfs.FS
	at int64
}

type badFile struct {
	vfs.File
	at int64
}

func (b badFS) Open(path string, flags int) (vfs.File, error) {
	f, err := b.FS.Open(path, flags)
	if path == simImage {
		f = badFile{f, b.at}
	}
	return f, err
}

func (f badFile) Pread(b []byte, off int64) (int, error) {
	if off <= f.at && f.at < off+int64(len(b)) {
		return 0, unix.EIO
	}
	return f.File.Pread(b, off)
}

func TestUnreadableBlockStopsNeitherTheStartNorTheRecoveryOfOthers(t *testing.T) {
	bubble(t, func(s *sim) {
		s.damage(3)
		s.damage(4)
		s.PowerLoss()
		s.Close()
		if s.LUN = open(s.t, simImage, Options{FS: badFS{s.Process(), 3 * 512}}); !s.good(4) {
			t.Error("the next block is bad")
		}
	})
}

func TestUnreadableBlockUnderAnIntentEntryDoesNotStopTheStart(t *testing.T) {
	bubble(t, func(s *sim) {
		mustWrite(t, s.LUN, 0, 8, 1)
		s.Before(func(call, path string) error {
			if call == "write" && path == simImage+tuplesSuffix {
				s.Kill()
			}
			return nil
		})
		w := randomRun(s.LUN, 0, 8, 2)
		_ = s.Write(0, w.data, w.tuples)
		s.Before(nil)
		s.Close()
		if s.LUN = open(s.t, simImage, Options{FS: badFS{s.Process(), 3 * 512}}); !s.good(2) || !s.good(4) {
			t.Error("a block beside it is bad")
		}
	})
}

func TestIntentEntryFromBeforeACleanStopHidesNoDamage(t *testing.T) {
	bubble(t, func(s *sim) {
		for range 10 { // the power loss picks among the versions of the entry
			check(t, s.Unmap(0, 1))
			w := mustWrite(t, s.LUN, 0, 1, 1)
			check(t, s.Close())
			s.PowerLoss()
			for i, b := range w.data {
				s.Spoil(simImage, int64(i), b)
			}
			if s.restart(); s.good(0) {
				t.Fatal("a block that damage has zeroed passes")
			}
		}
	})
}

func FuzzDirtyMap(f *testing.F) {
	entry := make([]byte, entryLen)
	extent{3, 900}.encode(entry)
	f.Add(entry)
	f.Add([]byte(`{"boot": "b", "open": true, "failed": true}`))
	f.Fuzz(func(t *testing.T, b []byte) {
		if p := parseServing(b, "b", cache{"m", "i", "n"}); p.cacheLost && !p.unclean {
			t.Errorf("%+v", p)
		}
		for _, e := range parseUnmapping(b, 1<<20) {
			if e.lba >= e.end || e.end > 1<<20 {
				t.Errorf("%+v is no range of the LUN", e)
			}
		}
		if b = bytes.Clone(b); len(b) >= entryLen { // no fuzzer finds a sum
			binary.BigEndian.PutUint32(b[entrySum:], crc32.ChecksumIEEE(b[:entrySum]))
		}
		for _, e := range parseDirty(b, 1<<20, 512) {
			if e.lba >= e.end || e.end > 1<<20 || e.end-e.lba > maxRegionSize/512 {
				t.Errorf("%+v is no region of the LUN", e)
			}
		}
	})
}

func TestWriteDuringASyncKeepsItsRegionMarked(t *testing.T) {
	bubble(t, func(s *sim) {
		mustWrite(t, s.LUN, 0, 1, 1)
		s.Before(func(call, path string) error {
			if call == "sync" && path == simImage+tuplesSuffix { // the image's is over
				s.Before(nil)
				mustWrite(t, s.LUN, 1, 1, 2)
			}
			return nil
		})
		check(t, s.Sync())
		if rest(); len(s.marked()) != 1 {
			t.Errorf("marked: %v", s.marked())
		}
	})
}

func TestSlowWriteToABusyRegionKeepsItMarked(t *testing.T) {
	bubble(t, func(s *sim) {
		mustWrite(t, s.LUN, 0, 1, 1)
		s.Before(func(_, path string) error {
			if path == simImage { // the write has passed the map
				s.Before(nil)
				check(t, s.Sync())
				if rest(); len(s.marked()) != 1 {
					t.Errorf("under the write: %v", s.marked())
				}
			}
			return nil
		})
		mustWrite(t, s.LUN, 1, 1, 2)
		if _, err := s.dirty.clearSynced(false); err != nil || len(s.marked()) != 1 {
			t.Errorf("after the write: %v, %v", s.marked(), err)
		}
	})
}

func TestWriteToABusyRegionTakesNoLockOfTheMap(t *testing.T) {
	l := open(t, memoryPath(t), Options{Size: 1 << 20})
	mustWrite(t, l, 0, 1, 1)
	l.dirty.mu.Lock() // a write that needs it hangs
	defer l.dirty.mu.Unlock()
	mustWrite(t, l, 1, 1, 2)
}

func TestRegionWhoseMarkFailedIsNotWritten(t *testing.T) {
	bubble(t, func(s *sim) {
		s.Before(func(call, path string) error {
			if call == "sync" && path == simImage+dirtySuffix {
				return unix.EIO
			}
			return nil
		})
		w := randomRun(s.LUN, 0, 1, 1)
		for try := range 2 { // the first must not make the region count as busy
			if err := s.Write(0, w.data, w.tuples); !errors.Is(err, unix.EIO) {
				t.Errorf("write %d: %v", try, err)
			}
		}
		s.Before(nil)
		mustWrite(t, s.LUN, 0, 1, 1)
	})
}
