package store

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/pi"
)

// allocated returns the bytes of disk that a file takes.
func allocated(t *testing.T, path string) int64 {
	var st unix.Stat_t
	check(t, unix.Stat(path, &st))
	return st.Blocks * 512
}

func unwritten(l *LUN, blocks int) run {
	r := emptyRun(l, blocks)
	return run{r.data, ones(len(r.tuples))}
}

func (r run) part(l *LUN, from, to int) run {
	return run{r.data[from*l.blockSize : to*l.blockSize], r.tuples[l.TuplesLen(from*l.blockSize):l.TuplesLen(to*l.blockSize)]}
}

func TestUnmapFreesItsBlocksAndNoOthers(t *testing.T) {
	for _, piType := range []pi.Type{pi.None, pi.Type1} {
		l := open(t, diskPath(t), Options{Size: 2 << 20, PIType: &piType})
		first, second := mustWrite(t, l, 0, 2048, 1), mustWrite(t, l, 2048, 2048, 2)
		check(t, l.Unmap(3, 4090))
		if !mustRead(t, l, 3, 2048).equal(unwritten(l, 2048)) || !mustRead(t, l, 2045, 2048).equal(unwritten(l, 2048)) {
			t.Errorf("type %d: the blocks are not as new", piType)
		}
		if !mustRead(t, l, 0, 3).equal(first.part(l, 0, 3)) || !mustRead(t, l, 4093, 3).equal(second.part(l, 2045, 2048)) {
			t.Errorf("type %d: the neighbours changed", piType)
		}
		if n := allocated(t, l.path); n > 1<<20 {
			t.Errorf("type %d: %d bytes are still allocated", piType, n)
		}
	}
}

func TestUnmapWritesZerosWhereHolesCannotBePunched(t *testing.T) {
	l := open(t, memoryPath(t), Options{Size: 1 << 20})
	mustWrite(t, l, 0, 2048, 1)
	spyOn(&l.image).punch = func(int64, int64) error { return unix.EOPNOTSUPP }
	check(t, l.Unmap(1, 2047))
	if !mustRead(t, l, 1, 2047).equal(unwritten(l, 2047)) {
		t.Error("the blocks are not as new")
	}
}

func TestFillingPastTheEndChangesNothing(t *testing.T) {
	l := open(t, memoryPath(t), Options{Size: 1024})
	want := mustWrite(t, l, 0, 2, 1)
	if l.Unmap(1, 2) == nil || l.WriteSame(1, 2, ones(512), ones(8), false) == nil || !mustRead(t, l, 0, 2).equal(want) {
		t.Error("no error, or the blocks changed")
	}
}

func TestWriteSameGivesEveryBlockAValidTuple(t *testing.T) {
	const lba, blocks = 5, 300 // more than one step
	for _, piType := range []pi.Type{pi.Type1, pi.Type2, pi.Type3} {
		for _, block := range [][]byte{make([]byte, 4096), ones(4096)} {
			for _, unmap := range []bool{false, true} {
				l := open(t, memoryPath(t), Options{Size: 2 << 20, BlockSize: 4096, PIType: &piType})
				mustWrite(t, l, lba, 256, 1)
				want, p := run{bytes.Repeat(block, blocks), make([]byte, blocks*pi.TupleLen)}, l.params(lba)
				p.AppTag = 7
				pi.Generate(p, want.data, want.tuples)
				check(t, l.WriteSame(lba, blocks, block, want.tuples[:pi.TupleLen], unmap))
				name := fmt.Sprintf("type %d, bytes of %#x, unmap %v", piType, block[0], unmap)
				if !mustRead(t, l, lba, 256).equal(want.part(l, 0, 256)) || !mustRead(t, l, lba+256, 44).equal(want.part(l, 256, blocks)) ||
					!mustRead(t, l, lba+blocks, 1).equal(unwritten(l, 1)) {
					t.Errorf("%s: wrong blocks or tuples", name)
				}
				if punchBlocks := allocated(t, l.path) < 1<<20; punchBlocks != (unmap && block[0] == 0) {
					t.Errorf("%s: %d bytes are allocated", name, allocated(t, l.path))
				}
			}
		}
	}
}

func TestWriteSameRepeatsTheTupleOfAllOnesUnchanged(t *testing.T) {
	l := open(t, memoryPath(t), Options{Size: 2048, PIType: new(pi.Type2)})
	check(t, l.WriteSame(0, 4, ones(512), ones(8), false))
	if got := mustRead(t, l, 0, 4).tuples; !bytes.Equal(got, ones(32)) {
		t.Errorf("tuples % x", got)
	}
}

func TestInterruptedPunchLeavesEachBlockOldOrNew(t *testing.T) {
	zeroed := func(l *LUN) run {
		r := emptyRun(l, 4)
		pi.Generate(l.params(0), r.data, r.tuples)
		return r
	}
	for name, tc := range map[string]struct {
		do   func(*LUN) error
		want func(*LUN) run
	}{
		"unmap":      {func(l *LUN) error { return l.Unmap(0, 4) }, func(l *LUN) run { return unwritten(l, 4) }},
		"write same": {func(l *LUN) error { return l.WriteSame(0, 4, make([]byte, 512), make([]byte, 8), true) }, zeroed},
	} {
		for landed := range 5 {
			l := open(t, memoryPath(t), Options{Size: 2048})
			old := mustWrite(t, l, 0, 4, 1).part(l, landed, 4)
			var killed snapshot
			spyOn(&l.image).punch = func(int64, int64) error {
				patch(t, l.path, 0, make([]byte, landed*512))
				killed = snap(t, l.path)
				return unix.ENOSPC
			}
			if err := tc.do(l); !errors.Is(err, unix.ENOSPC) {
				t.Errorf("%s: %v", name, err)
			}
			done := tc.want(l).part(l, 0, landed)
			want := run{slices.Concat(done.data, old.data), slices.Concat(done.tuples, old.tuples)}
			for by, l := range map[string]*LUN{"an error": l, "a kill": open(t, killed.restore(t), Options{})} {
				if got := mustRead(t, l, 0, 4); !got.equal(want) {
					t.Errorf("%s stopped by %s after %d blocks: tuples % x", name, by, landed, got.tuples)
				}
			}
		}
	}
}

func TestReadOnlyImageIsNotOpenForWriting(t *testing.T) {
	path := snapshot{"disk.img": ones(1024)}.restore(t)
	check(t, os.Chmod(path, 0o400))
	l := open(t, path, Options{ReadOnly: true})
	if r := emptyRun(l, 1); l.Write(0, r.data, r.tuples) == nil || l.Unmap(0, 1) == nil || !l.ReadOnly() {
		t.Error("the LUN is writable")
	}
	if !mustRead(t, l, 0, 2).equal(run{ones(1024), ones(16)}) {
		t.Error("the blocks changed")
	}
}

// The tuple of an unmapped block passes any data, so only zeros may get it.
func TestInterruptedUnmapLeavesADamagedBlockBad(t *testing.T) {
	l := open(t, memoryPath(t), Options{Size: 1024})
	mustWrite(t, l, 0, 2, 1)
	patch(t, l.path, 600, []byte("damage"))
	damaged := mustRead(t, l, 1, 1)
	var killed snapshot
	spyOn(&l.image).punch = func(int64, int64) error {
		patch(t, l.path, 0, make([]byte, 512))
		killed = snap(t, l.path)
		return unix.EIO
	}
	if err := l.Unmap(0, 2); !errors.Is(err, unix.EIO) {
		t.Fatalf("error %v", err)
	}
	for by, l := range map[string]*LUN{"an error": l, "a kill": open(t, killed.restore(t), Options{})} {
		if !mustRead(t, l, 0, 1).equal(unwritten(l, 1)) || !mustRead(t, l, 1, 1).equal(damaged) {
			t.Errorf("stopped by %s: tuples % x", by, mustRead(t, l, 0, 2).tuples)
		}
	}
}
