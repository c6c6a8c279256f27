package store

import (
	"bytes"
	"os"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/iserctl/iserctl/internal/target/simdisk"
	"github.com/iserctl/iserctl/pi"
)

// zeroed returns blocks of zeros with their valid tuples.
func zeroed(l *LUN, lba uint64, blocks int) run {
	r, p := emptyRun(l, blocks), l.params(lba)
	if l.piType == pi.Type3 {
		p.RefTag = 0
	}
	p.AppTag = 0
	pi.Generate(p, r.data, r.tuples)
	return r
}

func TestZeroingAHugeLUNTakesNoRoomAndProtectsEveryBlock(t *testing.T) {
	for _, piType := range []pi.Type{pi.Type1, pi.Type3} {
		const first, blocks = 1<<32 - 1<<20, 1 << 21
		l := open(t, diskPath(t), Options{Size: hugeSize, PIType: &piType})
		mustZero(t, l, first-3, blocks+6)
		check(t, l.Close())
		if n := allocated(t, l.path) + allocated(t, l.path+tuplesSuffix) + allocated(t, l.path+zeroedSuffix); n > 64<<10 {
			t.Errorf("type %d: the files take %d bytes", piType, n)
		}
		l = open(t, l.path, Options{})
		for _, lba := range []uint64{first - 3, 1<<32 - 100, first + blocks - 197} {
			if !mustRead(t, l, lba, 200).equal(zeroed(l, lba, 200)) {
				t.Errorf("type %d: LBA %d is not protected", piType, lba)
			}
		}
		got := allExtents(t, l)
		if want := (Extent{first - 3, blocks + 6, true}); len(got) != 3 || got[1] != want {
			t.Errorf("type %d: extents %v", piType, got)
		}
	}
}

// Its blank tuples would take room, and all writes would have to wait for that.
func TestADiscardOfZeroedHolesOnAFullDiskHoldsUpNoWrite(t *testing.T) {
	l := open(t, diskPath(t), Options{Size: hugeSize})
	mustZero(t, l, 0, 2048)
	mustWrite(t, l, 4096, 8, 1)
	s := spyOn(&l.tuples.file)
	s.allocate = func(off, size int64) error {
		if off < tupleOffset(4096) {
			return unix.ENOSPC
		}
		return nil
	}
	s.pwrite = func(b []byte, off int64) (int, error) {
		if err := s.allocate(off, 0); err != nil {
			return 0, err
		}
		return s.File.Pwrite(b, off)
	}
	defer func() { l.tuples.file = s.File }()
	check(t, l.Unmap(8, 8))
	mustWrite(t, l, 4096, 8, 2)
	if r := mustRead(t, l, 8, 8); !r.equal(zeroed(l, 8, 8)) {
		t.Errorf("the discarded blocks have the tuples %x", r.tuples)
	}
}

func TestAdoptingAgainForgetsWhatWasZeroed(t *testing.T) {
	l := open(t, diskPath(t), Options{Size: hugeSize})
	mustZero(t, l, 0, 2048)
	check(t, l.Close())
	patch(t, l.path, 0, []byte("new"))
	check(t, os.Remove(l.path+tuplesSuffix))
	check(t, os.Remove(l.path+metaSuffix))
	if got := mustRead(t, open(t, l.path, Options{}), 0, 1); !bytes.Equal(got.tuples, ones(8)) {
		t.Errorf("the adopted block has the tuple %x", got.tuples)
	}
}

// The changes begin and end at the edges of chunks or just beside them. After a fault, what
// was flushed is there with the very tuples that it had, and the rest passes its checks.
func TestZeroedChunksKeepEveryTupleThroughFaults(t *testing.T) {
	const chunks, blockSize, perChunk = 4, 4096, chunkSize / 4096
	const discard, zero, data, zeroData, unprotectedData = 0, 1, 2, 3, 4
	mapped := 0
	rapid.Check(t, func(rt *rapid.T) {
		piType := pi.Type(rapid.IntRange(1, 3).Draw(rt, "type"))
		disk := simdisk.New(rapid.Uint64().Draw(rt, "seed"), blockSize)
		o := Options{Size: chunks * chunkSize, BlockSize: blockSize, PIType: &piType}
		makeSparse(t, disk, o)
		var l *LUN
		reopen := func() {
			var err error
			o.FS = disk.Process()
			l, err = Open(simImage, o)
			check(t, err)
		}
		reopen()
		defer func() { l.Close() }()
		want, unflushed := unwritten(l, chunks*perChunk), make([]bool, chunks*perChunk)
		edge := rapid.Custom(func(rt *rapid.T) int {
			return min(max(perChunk*rapid.IntRange(0, chunks).Draw(rt, "chunk")+rapid.SampledFrom([]int{0, 0, 0, -1, 1}).Draw(rt, "off"), 0), chunks*perChunk)
		})
		for range rapid.IntRange(1, 6).Draw(rt, "changes") {
			a, b := edge.Draw(rt, "a"), edge.Draw(rt, "b")
			from, n, kind := min(a, b), max(a-b, b-a), rapid.SampledFrom([]int{discard, zero, zero, data, zeroData, unprotectedData}).Draw(rt, "kind")
			lba := uint64(from)
			if kind >= data {
				n = min(n, 3)
			}
			r := zeroed(l, lba, n)
			switch kind {
			case discard:
				r = unwritten(l, n)
				check(t, l.Unmap(lba, uint64(n)))
			case zero:
				mustZero(t, l, lba, uint64(n))
			case data, unprotectedData:
				if r = randomRun(l, lba, n, 1); kind == unprotectedData {
					r.tuples = ones(len(r.tuples))
				}
				fallthrough
			default:
				check(t, l.Write(lba, r.data, r.tuples))
			}
			part := want.part(l, from, from+n)
			copy(part.data, r.data)
			copy(part.tuples, r.tuples)
			copy(unflushed[from:], slices.Repeat([]bool{true}, n))
			if rapid.Bool().Draw(rt, "flush") {
				check(t, l.Sync())
				clear(unflushed)
			}
		}
		if l.tuples.zeroed.opened() != nil {
			mapped++
		}
		powerLoss := rapid.Bool().Draw(rt, "power loss")
		if powerLoss {
			disk.PowerLoss()
		} else {
			disk.Kill()
			clear(unflushed)
		}
		l.Close()
		reopen()
		for chunk := range chunks {
			got := mustRead(t, l, uint64(chunk*perChunk), perChunk)
			for i := range perChunk {
				lba, block := chunk*perChunk+i, got.part(l, i, i+1)
				wanted, fit := want.part(l, lba, lba+1), l.fit(uint64(lba), block.data, block.tuples)
				// An entry that the power loss left stale can give an unprotected block a tuple that proves it.
				proven := powerLoss && fit == 2 && bytes.Equal(wanted.tuples, ones(pi.TupleLen)) && bytes.Equal(wanted.data, block.data)
				if fit == 0 || !unflushed[lba] && !proven && !block.equal(wanted) {
					rt.Fatalf("LBA %d has the tuple %x", lba, block.tuples)
				}
			}
		}
	})
	if mapped == 0 {
		t.Error("no chunk was zeroed through the map")
	}
}

func TestZeroingAnyPartOfAHoleWaitsForNoSync(t *testing.T) {
	for _, size := range []int64{8 << 20, hugeSize} {
		l := open(t, diskPath(t), Options{Size: size})
		spyOn(&l.dirty.file).sync = func() error { t.Error("a region was marked"); return nil }
		mustZero(t, l, 3, 5000)
		check(t, l.Unmap(2040, 20))
		wantExtents(t, l, Extent{0, 3, true}, Extent{3, 2037, true}, Extent{2040, 20, true}, Extent{2060, 2943, true}, Extent{5003, l.Blocks() - 5003, true})
		l.dirty.file = l.dirty.file.(*spy).File
	}
}

func TestZeroingInPiecesThatEndAnywhereStoresNoTuples(t *testing.T) {
	const piece, pieces = 5001, 50
	l := open(t, diskPath(t), Options{Size: hugeSize})
	for i := range uint64(pieces) {
		mustZero(t, l, i*piece, piece)
	}
	check(t, l.Sync())
	if n := allocated(t, l.path+tuplesSuffix); n > 32<<10 {
		t.Errorf("the tuples take %d bytes", n)
	}
	wantExtents(t, l, Extent{0, piece * pieces, true}, Extent{piece * pieces, l.Blocks() - piece*pieces, true})
}
