package store

import (
	"bytes"
	"os"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/iserctl/iserctl/pi"
)

// allExtents asks until it has the whole LUN, and joins a run that an answer has cut between two chunks.
func allExtents(t testing.TB, l *LUN) (all []Extent) {
	for lba := uint64(0); lba < l.Blocks(); {
		first := lba
		l.Extents(lba, func(e Extent) bool {
			if e.LBA != lba || e.Blocks == 0 || !l.Holds(e.LBA, e.Blocks) {
				t.Fatalf("%+v follows %+v", e, all)
			}
			if last := len(all) - 1; lba == first && l.offset(lba)%chunkSize == 0 && last >= 0 && all[last].Hole == e.Hole {
				all[last].Blocks += e.Blocks
			} else {
				all = append(all, e)
			}
			lba += e.Blocks
			return true
		})
		if lba == first {
			t.Fatalf("no extent follows %+v", all)
		}
	}
	return all
}

func mustZero(t testing.TB, l *LUN, lba, blocks uint64) {
	zeros := emptyRun(l, 1)
	if l.piType != pi.None {
		zeros = zeroed(l, lba, 1)
	}
	check(t, l.WriteSame(lba, blocks, zeros.data, zeros.tuples, true))
}

func wantExtents(t *testing.T, l *LUN, want ...Extent) {
	t.Helper()
	if got := allExtents(t, l); !slices.Equal(got, want) {
		t.Errorf("extents %v, want %v", got, want)
	}
}

func TestBlankAndZeroedHolesAreExtentsOfTheirOwn(t *testing.T) {
	for _, size := range []int64{8 << 20, hugeSize} {
		l := open(t, diskPath(t), Options{Size: size})
		mustWrite(t, l, 8, 16, 1)
		mustZero(t, l, 16, 9000)
		wantExtents(t, l, Extent{0, 8, true}, Extent{8, 8, false}, Extent{16, 9000, true}, Extent{9016, l.Blocks() - 9016, true})
	}
}

func TestDataLostToAPunchedHoleIsNoHole(t *testing.T) {
	for _, piType := range []pi.Type{pi.Type1, pi.Type3} {
		l := open(t, diskPath(t), Options{Size: 1 << 20, PIType: &piType})
		mustWrite(t, l, 8, 8, 1)
		check(t, l.image.Punch(0, 1<<20))
		wantExtents(t, l, Extent{0, 8, true}, Extent{8, 8, false}, Extent{16, 2032, true})
	}
}

func TestZerosWithAnotherBlocksReferenceTagAreNoHole(t *testing.T) {
	l := open(t, diskPath(t), Options{Size: 1 << 20})
	mustZero(t, l, 0, 2048)
	patch(t, l.path+tuplesSuffix, tupleOffset(700)+7, []byte{1})
	wantExtents(t, l, Extent{0, 700, true}, Extent{700, 1, false}, Extent{701, 1347, true})
}

// A copy asks once for each few GiB, so no answer may cost as much as the LUN is large.
func TestOneAnswerReadsOnlyAPartOfTheMapOfZeroedChunks(t *testing.T) {
	l := open(t, diskPath(t), Options{Size: 4 << 40})
	mustZero(t, l, 0, 2048)
	var end uint64
	l.Extents(2048, func(e Extent) bool {
		end = e.LBA + e.Blocks
		return true
	})
	if n := l.offset(end); n < 64<<30 || n > 1<<40 {
		t.Errorf("the answer ends at byte %d", n)
	}
	wantExtents(t, l, Extent{0, 2048, true}, Extent{2048, l.Blocks() - 2048, true})
}

func TestBlocksPastATruncatedImageAreNoHole(t *testing.T) {
	l := open(t, diskPath(t), Options{Size: 1 << 20, PIType: new(pi.None)})
	check(t, os.Truncate(l.path, 4096))
	wantExtents(t, l, Extent{0, 8, true}, Extent{8, 2040, false})
}

// Only a read of those blocks may fail, and not a question about the ones before them.
func TestBlocksWhoseTuplesCannotBeReadAreNoHole(t *testing.T) {
	l := open(t, diskPath(t), Options{Size: 1 << 20})
	mustWrite(t, l, 512, 512, 1)
	check(t, os.Truncate(l.path+tuplesSuffix, tupleOffset(1024)))
	wantExtents(t, l, Extent{0, 512, true}, Extent{512, 512, false}, Extent{1024, 512, false}, Extent{1536, 512, false})
}

func TestTuplesThatWaitForRoomMakeNoHole(t *testing.T) {
	l := open(t, diskPath(t), Options{Size: 1 << 20})
	mustWrite(t, l, 0, 1, 1)
	spyOn(&l.tuples.file).pwrite = func([]byte, int64) (int, error) { return 0, unix.ENOSPC }
	r := randomRun(l, 64, 8, 2)
	if l.Write(64, r.data, r.tuples) == nil {
		t.Fatal("the tuples were stored")
	}
	check(t, l.image.Punch(0, 1<<20))
	wantExtents(t, l, Extent{0, 2048, false})
	l.tuples.file = l.tuples.file.(*spy).File
}

// Whatever has happened to a LUN, a copy that skips its holes misses no data and no error.
func TestAHoleReadsAsGoodZerosOfOneKind(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		piType := pi.Type(rapid.IntRange(0, 3).Draw(rt, "type"))
		l := open(t, memoryPath(t), Options{Size: 256 << 10, PIType: &piType, BlockSize: rapid.SampledFrom([]int{512, 4096}).Draw(rt, "block")})
		for range rapid.IntRange(0, 8).Draw(rt, "changes") {
			lba := rapid.Uint64Max(l.Blocks()-1).Draw(rt, "lba")
			switch n := rapid.Uint64Range(1, l.Blocks()-lba).Draw(rt, "blocks"); rapid.IntRange(0, 3).Draw(rt, "change") {
			case 0:
				mustWrite(t, l, lba, int(n), 1)
			case 1:
				mustZero(t, l, lba, n)
			case 2:
				check(t, l.Unmap(lba, n))
			case 3:
				check(t, l.image.Punch(l.offset(lba), l.offset(n)))
			}
		}
		all := allExtents(t, l)
		for _, e := range all {
			r := mustRead(t, l, e.LBA, int(e.Blocks))
			if e.Hole && !bytes.Equal(r.data, allZeros[:len(r.data)]) {
				rt.Fatalf("%+v has data", e)
			}
			if e.Hole && piType != pi.None {
				if res := pi.Verify(l.params(e.LBA), r.data, r.tuples); !res.OK() || res.Verified > 0 && res.Escaped > 0 {
					rt.Fatalf("%+v checks as %+v", e, res)
				}
			}
		}
	})
}
