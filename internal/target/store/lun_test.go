package store

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"os"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/pi"
)

func TestFilesHoldRawBlocksAndLIOsTuples(t *testing.T) {
	path := diskPath(t)
	l := open(t, path, Options{Size: 8192})
	data := make([]byte, 512)
	for i := range data {
		data[i] = byte(i)
	}
	tuple := []byte{0x4f, 0x10, 0, 0, 0, 0, 0, 8} // what LIO stores for this block
	check(t, l.Write(8, data, tuple))
	if !bytes.Equal(contents(t, path)[8*512:][:512], data) {
		t.Error("the block is not at its offset")
	}
	if got := contents(t, path+tuplesSuffix); !bytes.Equal(got, append(append(ones(64), tuple...), ones(56)...)) {
		t.Errorf("tuples % x", got)
	}
}

func TestAnotherProgramsChangesShowAtOnce(t *testing.T) {
	for _, path := range []string{diskPath(t), memoryPath(t)} {
		l := open(t, path, Options{Size: 8192})
		want := mustWrite(t, l, 2, 1, 1)
		mustRead(t, l, 2, 1)
		want.data[0] ^= 1
		want.tuples[0] ^= 1
		patch(t, path, 2*512, want.data[:1])
		patch(t, path+tuplesSuffix, 2*8, want.tuples[:1])
		if !mustRead(t, l, 2, 1).equal(want) {
			t.Errorf("%s: read stale bytes", path)
		}
	}
}

func TestTransferOutsideTheLUNOrItsLimitsIsRefused(t *testing.T) {
	l := open(t, memoryPath(t), Options{Size: 2 << 20})
	for _, tc := range []struct {
		lba          uint64
		data, tuples int
	}{
		{4095, 1024, 16}, {math.MaxUint64, 512, 8}, {0, 500, 0}, {0, 512, 0}, {0, MaxTransfer + 512, MaxTuples + 8},
	} {
		data, tuples := make([]byte, tc.data), make([]byte, tc.tuples)
		if l.Write(tc.lba, data, tuples) == nil || l.Read(tc.lba, data, tuples) == nil {
			t.Errorf("%+v passed", tc)
		}
	}
	if want := mustWrite(t, l, 2048, 2048, 1); !mustRead(t, l, 2048, 2048).equal(want) {
		t.Error("the largest transfer, at the end, came back changed")
	}
}

func TestBlocksAndTuplesStayTogetherUnderContention(t *testing.T) {
	l := open(t, memoryPath(t), Options{Size: 64 << 10})
	mustWrite(t, l, 0, 128, 0)
	var wg sync.WaitGroup
	for g := range slots + 8 {
		wg.Go(func() {
			lba := uint64(g)
			w, r := randomRun(l, lba, 64, byte(g)), emptyRun(l, 64)
			for range 50 {
				if err := errors.Join(l.Write(lba, w.data, w.tuples), l.Read(lba, r.data, r.tuples)); err != nil {
					t.Error(err)
				} else if result := pi.Verify(l.params(lba), r.data, r.tuples); !result.OK() {
					t.Errorf("at LBA %d: %+v", lba, result.First)
				}
			}
		})
	}
	wg.Wait()
}

func TestTryDeclinesOnlyTheBlocksOfAWriteUnderWay(t *testing.T) {
	l := open(t, memoryPath(t), Options{Size: 8192})
	r := emptyRun(l, 1)
	image := spyOn(&l.image)
	image.pwrite = func(b []byte, off int64) (int, error) {
		image.pwrite = image.File.Pwrite
		for lba, want := range map[uint64]error{3: nil, 4: ErrWouldBlock, 5: ErrWouldBlock, 6: nil} {
			if read, write := l.TryRead(lba, r.data, r.tuples), l.TryWrite(lba, r.data, r.tuples); !errors.Is(read, want) || !errors.Is(write, want) {
				t.Errorf("LBA %d: read %v, write %v; want %v", lba, read, write, want)
			}
		}
		return image.File.Pwrite(b, off)
	}
	mustWrite(t, l, 4, 2, 1)
}

func TestOnADiskTryReadsTheCacheAndNeverWrites(t *testing.T) {
	l := open(t, diskPath(t), Options{Size: 8192})
	l.inMemory = false // whatever holds the temporary folder
	want, got := mustWrite(t, l, 1, 3, 1), emptyRun(l, 3)
	if err := l.TryWrite(1, got.data, got.tuples); !errors.Is(err, ErrWouldBlock) {
		t.Errorf("TryWrite: %v", err)
	}
	supported := l.image.ReadCached([]byte{0}, 512)
	switch err := l.TryRead(1, got.data, got.tuples); {
	case !supported && !errors.Is(err, ErrWouldBlock):
		t.Errorf("TryRead without RWF_NOWAIT: %v", err)
	case supported && (err != nil || !got.equal(want)):
		t.Errorf("TryRead of cached blocks: %v, or other bytes", err)
	}
}

func TestTruncatedFileGivesErrorsAndNoCrash(t *testing.T) {
	for suffix, fails := range map[string]struct{ read, write, sync bool }{
		"":           {read: true, sync: true},
		tuplesSuffix: {read: true, write: true, sync: true},
		intentSuffix: {write: true},
	} {
		for _, path := range []string{diskPath(t), memoryPath(t)} {
			l := open(t, path, Options{Size: 1 << 20})
			r := mustWrite(t, l, 8, 1024, 1)
			check(t, os.Truncate(path+suffix, 0))
			fails := fails
			fails.write = fails.write && l.InMemory() // a system call extends the file
			read, write, sync := l.Read(8, r.data, r.tuples), l.Write(8, r.data, r.tuples), l.Sync()
			if (read != nil) != fails.read || (write != nil) != fails.write || (sync != nil) != fails.sync {
				t.Errorf("%s: read: %v; write: %v; sync: %v", path+suffix, read, write, sync)
			}
			if err := errors.Join(read, write); err != nil && !strings.Contains(err.Error(), path+suffix) {
				t.Errorf("%s is not named: %v", path+suffix, err)
			}
		}
	}
}

func TestOnlyFaultsBecomeErrors(t *testing.T) {
	l := open(t, memoryPath(t), Options{Size: 512})
	defer func() {
		if recover() == nil {
			t.Error("a bug's panic was swallowed")
		}
	}()
	_ = l.tuples.access(func(mem []byte) { mem[len(mem)+1] = 0 })
}

func TestWriteCutShortByAFullDiskLeavesEveryBlockValid(t *testing.T) {
	l := open(t, memoryPath(t), Options{Size: 8192})
	mustWrite(t, l, 0, 4, 1)
	image := spyOn(&l.image)
	image.pwrite = func(b []byte, off int64) (int, error) {
		if off == 1024 {
			return -1, unix.ENOSPC
		}
		return image.File.Pwrite(b[:512], off)
	}
	w := randomRun(l, 0, 4, 2)
	if err := l.Write(0, w.data, w.tuples); !errors.Is(err, unix.ENOSPC) {
		t.Errorf("got %v", err)
	}
	r := mustRead(t, l, 0, 4)
	if result := pi.Verify(l.params(0), r.data, r.tuples); result.Verified != 4 || !bytes.Equal(r.data[:1024], w.data[:1024]) {
		t.Errorf("%+v", result)
	}
}

func TestIOAllocatesNothing(t *testing.T) {
	for path, windows := range map[string]int64{diskPath(t): 1, memoryPath(t): 1, memoryPath(t): 0} {
		l := open(t, path, Options{Size: 8192})
		l.tuples.limit = windows
		r := randomRun(l, 0, 8, 1)
		if n := testing.AllocsPerRun(100, func() {
			check(t, l.Write(0, r.data, r.tuples))
			check(t, l.Read(0, r.data, r.tuples))
			_, _ = l.TryWrite(0, r.data, r.tuples), l.TryRead(0, r.data, r.tuples)
			if l.InMemory() { // on a disk it would only take longer
				check(t, l.Sync())
			}
		}); n != 0 {
			t.Errorf("%s: %v allocations", path, n)
		}
	}
}

func BenchmarkWrite4KiB(b *testing.B) {
	for _, piType := range []pi.Type{pi.None, pi.Type1} {
		b.Run(fmt.Sprint("type", piType), func(b *testing.B) {
			l := open(b, memoryPath(b), Options{Size: 4 << 20, PIType: &piType})
			r := emptyRun(l, 8)
			for lba := uint64(0); b.Loop(); lba = (lba + 8*101) % l.Blocks() {
				if err := l.Write(lba, r.data, r.tuples); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

// A page fault keeps its Go processor for as long as it waits.
func TestFilesOnADiskAreNotMapped(t *testing.T) {
	l := open(t, diskPath(t), Options{Size: 8192})
	mustWrite(t, l, 0, 1, 1)
	if mapped := strings.Contains(mappedFiles(t), l.path); mapped != l.InMemory() {
		t.Errorf("mapped: %v; on tmpfs: %v", mapped, l.InMemory())
	}
}
