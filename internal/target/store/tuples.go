package store

import (
	"bytes"
	"encoding/binary"
	"os"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/pi"
)

const (
	// windowLen is as much as one page fault usually maps.
	windowLen = 64 << 10
	// maxWindows makes 32 MiB: all the tuples of 2 GiB of 512-byte blocks.
	maxWindows = 512
)

// tupleFile is the .protection file.
//
// Mapped pages count as the process's resident memory for as long as they are
// cached. So it notes the windows that were touched, and past maxWindows unmaps
// their pages. They stay in the page cache, dirty or not.
type tupleFile struct {
	mapping
	touched  []atomic.Uint64 // a bit for each window
	resident atomic.Int32    // about as many as there are bits set
}

func tupleOffset(lba uint64) int64 { return int64(lba) * pi.TupleLen }

// fillTuples marks every block as never written. A hole would read as zeros,
// and that is a bad tuple.
func fillTuples(f *os.File, size int64) error {
	// Larger writes make larger folios, and a fault can map a folio whole.
	ones := bytes.Repeat([]byte{0xff}, windowLen)
	for ; size > 0; size -= windowLen {
		if _, err := f.Write(ones[:min(size, windowLen)]); err != nil {
			return err
		}
	}
	return nil
}

func openTuples(path string, blocks uint64) (*tupleFile, error) {
	f, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	m, err := mapFile(f, tupleOffset(blocks))
	if err != nil {
		return nil, err
	}
	return &tupleFile{mapping: m, touched: make([]atomic.Uint64, len(m.mem)/windowLen/64+1)}, nil
}

func (t *tupleFile) read(lba uint64, tuples []byte) error {
	off := t.touch(lba, len(tuples))
	return t.access(func(mem []byte) { copy(tuples, mem[off:]) })
}

func (t *tupleFile) write(lba uint64, tuples []byte) error {
	off := t.touch(lba, len(tuples))
	return t.access(func(mem []byte) {
		// One store for each tuple, so that a kill cannot tear it.
		for dst, src := mem[off:], tuples; len(src) >= pi.TupleLen; dst, src = dst[pi.TupleLen:], src[pi.TupleLen:] {
			binary.NativeEndian.PutUint64(dst, binary.NativeEndian.Uint64(src))
		}
	})
}

// touch accounts for n bytes of tuples at lba, and returns their offset.
func (t *tupleFile) touch(lba uint64, n int) int {
	off := int(tupleOffset(lba))
	for w := off / windowLen; w*windowLen < off+n; w++ {
		word, bit := &t.touched[w/64], uint64(1)<<(w%64)
		if word.Load()&bit == 0 {
			t.enter(w)
			word.Or(bit)
		}
	}
	return off
}

// enter makes room for a window and maps it. Both calls are only advice.
func (t *tupleFile) enter(window int) {
	if n := t.resident.Add(1); n > maxWindows && t.resident.CompareAndSwap(n, 1) {
		for i := range t.touched {
			t.touched[i].Store(0)
		}
		_ = unix.Madvise(t.mem, unix.MADV_DONTNEED)
	}
	// Waiting for the disk in a page fault would hold one of the scheduler's few
	// processors, which a system call gives back.
	start := window * windowLen
	_ = unix.Madvise(t.mem[start:min(start+windowLen, len(t.mem))], unix.MADV_POPULATE_READ)
}
