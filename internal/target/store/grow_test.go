package store

import (
	"bytes"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/iserctl/iserctl/pi"
)

func mustGrow(t *testing.T, l *LUN, size int64) {
	t.Helper()
	check(t, os.Truncate(l.path, size))
	if grew, err := l.Grow(); !grew || err != nil {
		t.Fatalf("Grow: %v, %v", grew, err)
	}
}

func TestEachWayOfGrowingKeepsTheOldBlocksAndAddsUnwrittenOnes(t *testing.T) {
	for way, grow := range map[string]func(*LUN, int64) *LUN{
		"while served": func(l *LUN, size int64) *LUN {
			mustGrow(t, l, size)
			return l
		},
		"while stopped": func(l *LUN, size int64) *LUN {
			check(t, l.Close())
			check(t, os.Truncate(l.path, size))
			return open(t, l.path, Options{})
		},
		"by --size": func(l *LUN, size int64) *LUN {
			check(t, l.Close())
			return open(t, l.path, Options{Size: size})
		},
	} {
		for _, o := range []Options{{Size: 1536}, {Size: 1536, PIType: new(pi.None)}, {Size: hugeSize}} {
			l := open(t, diskPath(t), o)
			end, id := l.Blocks(), l.ID()
			want := mustWrite(t, l, end-1, 1, 1)
			l = grow(l, o.Size+2048*512)
			if l.Blocks() != end+2048 || l.ID() != id || !mustRead(t, l, end-1, 1).equal(want) ||
				!mustRead(t, l, end, 2048).equal(unwritten(l, 2048)) {
				t.Errorf("%s from %d bytes: %d blocks, or the wrong ones", way, o.Size, l.Blocks())
			}
			want = mustWrite(t, l, end+2047, 1, 2)
			check(t, l.Close())
			if !mustRead(t, open(t, l.path, Options{}), end+2047, 1).equal(want) {
				t.Errorf("%s from %d bytes: a restart changed a new block", way, o.Size)
			}
		}
	}
}

func TestGrowthStartsOverAfterAPowerFailure(t *testing.T) {
	l := open(t, memoryPath(t), Options{Size: 1024})
	old := mustWrite(t, l, 0, 2, 1)
	var files snapshot
	image := spyOn(&l.image)
	image.sync = func() error {
		files = snap(t, l.path)
		return nil
	}
	patch(t, l.path, 1024, ones(1024))
	mustGrow(t, l, 2048)
	image.sync = image.File.Sync
	for _, tail := range [][]byte{nil, ones(11), make([]byte, 16)} { // the last has its length and not its bytes
		files["disk.img.protection"] = slices.Concat(old.tuples, tail)
		path := files.restore(t)
		got := mustRead(t, open(t, path, Options{}), 0, 4).tuples
		if !bytes.Equal(got, slices.Concat(old.tuples, ones(16))) || len(snap(t, path)) != 6 {
			t.Errorf("after % x: tuples % x, %d files", tail, got, len(snap(t, path)))
		}
	}
}

func TestGrowRefusesAndServesOn(t *testing.T) {
	for want, change := range map[string]func(path string) error{
		"never shrinks":    func(path string) error { return os.Truncate(path, 512) },
		"truncate -s 1536": func(path string) error { return os.Truncate(path, 1025) },
		"replaced":         func(path string) error { return os.Rename(path+metaSuffix, path) },
		"--pi-type 0":      func(path string) error { return os.Truncate(path, 1<<62) },
	} {
		l := open(t, memoryPath(t), Options{Size: 1024})
		block := mustWrite(t, l, 0, 1, 1)
		check(t, change(l.path))
		if grew, err := l.Grow(); grew || err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, %v; want %q", grew, err, want)
		}
		if l.Blocks() != 2 || !mustRead(t, l, 0, 1).equal(block) {
			t.Errorf("%s: the LUN changed", want)
		}
	}
}

func TestIOGoesOnDuringGrowth(t *testing.T) {
	l := open(t, memoryPath(t), Options{Size: 1 << 20})
	var stop atomic.Bool
	var wg sync.WaitGroup
	for i := range uint64(2) {
		wg.Go(func() {
			for seed := byte(0); !stop.Load(); seed++ {
				lba := l.Blocks() - 1 - i
				w, r := randomRun(l, lba, 1, seed), emptyRun(l, 1)
				if l.Write(lba, w.data, w.tuples) != nil || l.Read(lba, r.data, r.tuples) != nil || !r.equal(w) {
					t.Errorf("LBA %d does not read back", lba)
					return
				}
			}
		})
	}
	defer wg.Wait()
	defer stop.Store(true)
	for size := int64(2); size < 30; size++ {
		mustGrow(t, l, size<<20)
	}
}

func TestBlocksThatWereCutOffTheImageStayBadWhenItGrowsBack(t *testing.T) {
	for _, growsAtOpen := range []bool{true, false} {
		l := open(t, diskPath(t), Options{Size: 8192})
		written := mustWrite(t, l, 0, 16, 1)
		check(t, l.Close())
		check(t, os.Truncate(l.path, 4096))
		log, o := new(transcript), Options{}
		if growsAtOpen {
			o.Size = 6144
		}
		l = open(t, l.path, log.listen(o))
		log.expect(t, "had 8KiB, and has been cut to 4KiB", "truncate -s 64 ")
		_, err := l.GrowTo(16384)
		check(t, err)
		if got := mustRead(t, l, 0, 32).tuples; !bytes.Equal(got, append(written.tuples, ones(16*pi.TupleLen)...)) {
			t.Errorf("the tuples are %x", got)
		}
	}
}
