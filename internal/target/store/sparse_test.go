package store

import (
	"bytes"
	"errors"
	"os"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/pi"
)

const hugeSize = 3 << 40

func TestHugeLUNTakesNoRoomAndProtectsItsLastBlock(t *testing.T) {
	for _, path := range []string{diskPath(t), memoryPath(t)} {
		l := open(t, path, Options{Size: hugeSize})
		last := l.Blocks() - 1
		want := mustWrite(t, l, last, 1, 1)
		check(t, l.Unmap(0, 1<<20))
		check(t, l.Close())
		if n := allocated(t, path+tuplesSuffix); n > 4<<20 {
			t.Errorf("the tuples take %d bytes", n)
		}
		l = open(t, path, Options{})
		if !mustRead(t, l, last, 1).equal(want) || !mustRead(t, l, last-1<<32, 1).equal(unwritten(l, 1)) {
			t.Error("the last block changed, or shows at its LBA less 2^32")
		}
	}
}

// The bytes are spelled out from docs/files.md.
func TestVersion2FileHoldsOnesAndZerosInEachOthersPlace(t *testing.T) {
	other, zeros := []byte("01234567"), make([]byte, 8)
	for _, path := range []string{diskPath(t), memoryPath(t)} {
		put(t, path, make([]byte, 4*4096))
		put(t, path+tuplesSuffix, bytes.Repeat([]byte("?"), 32))
		put(t, path+metaSuffix, bytes.Replace([]byte(version1), []byte("1"), []byte("2"), 1))
		l := open(t, path, Options{})
		want := run{make([]byte, 4*4096), slices.Concat(ones(8), other, zeros, zeros)}
		check(t, l.Write(0, want.data, want.tuples))
		if got := contents(t, path+tuplesSuffix); !bytes.Equal(got, slices.Concat(zeros, other, ones(16))) {
			t.Errorf("the file holds % x", got)
		}
		tried := emptyRun(l, 4)
		if err := l.TryRead(0, tried.data, tried.tuples); !errors.Is(err, ErrWouldBlock) && !tried.equal(want) {
			t.Errorf("TryRead: % x, %v", tried.tuples, err)
		}
		if got := mustRead(t, l, 0, 4); !got.equal(want) {
			t.Errorf("Read: % x", got.tuples)
		}
	}
}

func TestSparseTuplesAreKnownWithoutTheirMetaFile(t *testing.T) {
	path := diskPath(t)
	l := open(t, path, Options{Size: hugeSize})
	want := mustWrite(t, l, 1, 1, 1)
	check(t, l.Close())
	check(t, os.Remove(path+metaSuffix))
	if l = open(t, path, Options{}); !mustRead(t, l, 0, 1).equal(unwritten(l, 1)) || !mustRead(t, l, 1, 1).equal(want) {
		t.Error("the tuples changed")
	}
}

func TestBlockIsNotWrittenWithoutRoomForItsTuple(t *testing.T) {
	l := open(t, memoryPath(t), Options{Size: hugeSize})
	spyOn(&l.tuples.file).allocate = func(int64, int64) error { return unix.ENOSPC }
	r := randomRun(l, 0, 1, 1)
	if err := l.Write(0, r.data, r.tuples); !errors.Is(err, unix.ENOSPC) || !mustRead(t, l, 0, 1).equal(unwritten(l, 1)) {
		t.Errorf("got %v, or the block changed", err)
	}
}

func TestSparseTuplesCostNoAllocation(t *testing.T) {
	l := open(t, memoryPath(t), Options{Size: hugeSize, PIType: new(pi.Type1)})
	r := randomRun(l, 1<<32, 8, 1)
	if n := testing.AllocsPerRun(100, func() {
		check(t, errors.Join(l.Write(1<<32, r.data, r.tuples), l.Read(1<<32, r.data, r.tuples)))
	}); n != 0 {
		t.Errorf("%v allocations", n)
	}
}
