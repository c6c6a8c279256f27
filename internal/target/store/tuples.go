package store

import (
	"encoding/binary"
	"errors"
	"os"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/internal/target/vfs"
	"github.com/iserctl/iserctl/pi"
)

const (
	// windowLen is as much as one page fault usually maps.
	windowLen = 64 << 10
	// maxWindows makes 32 MiB: all the tuples of 2 GiB of 512-byte blocks.
	maxWindows = 512
	// missesPerWindow spreads the cost of mapping a window over enough system
	// calls to vanish.
	missesPerWindow = 512
)

// tupleFile is the .protection file.
//
// On tmpfs it is mapped, and mapped pages count as the process's resident
// memory. So only a limited number of windows is used through the mapping, and
// the rest through system calls, which see the same pages. After many such
// misses the windows are unmapped, for the busy ones to take their place.
//
// A sparse file is never mapped, since touching a hole can need room.
type tupleFile struct {
	mapping
	sparse   bool
	zeroed   *zeroedMap      // without a file unless sparse
	limit    int64           // of windows
	admitted []atomic.Uint64 // a bit for each window
	asked    atomic.Int64    // admissions and misses since the last unmapping
}

func tupleOffset(lba uint64) int64 { return int64(lba) * pi.TupleLen }

// fillTuples marks the blocks whose tuples lie in [off, end) as never written.
// The file must end at off. Unless it is sparse, a hole would be bad tuples.
func fillTuples(f vfs.File, off, end int64, sparse bool) error {
	if sparse {
		return fileError("truncate", f, f.Truncate(end))
	}
	// Larger writes make larger folios, and a fault can map a folio whole.
	for off < end {
		n := min(end-off, windowLen-off%windowLen)
		if err := writeAt(f, allOnes[:n], off); err != nil {
			return err
		}
		off += n
	}
	return nil
}

// openTuples returns a file that needs resize before any read or write. base is
// the name that the LUN's files add their suffixes to.
func openTuples(fsys vfs.FS, base string, of format) (*tupleFile, error) {
	f, err := fsys.Open(base+tuplesSuffix, os.O_RDWR)
	if err != nil {
		return nil, err
	}
	// The lock of an image that was replaced keeps nobody away from its tuples.
	if err := lockFile(f); err != nil {
		return nil, err
	}
	zeroed, err := openZeroed(fsys, base+zeroedSuffix, of)
	if err != nil {
		f.Close()
		return nil, err
	}
	return &tupleFile{mapping: mapping{file: f}, sparse: of.sparse, zeroed: zeroed, limit: maxWindows}, nil
}

func (t *tupleFile) close() error { return errors.Join(t.zeroed.close(), t.mapping.close()) }

// resize covers the tuples of so many blocks. No read or write may be running.
func (t *tupleFile) resize(blocks uint64) error {
	if t.sparse || !t.file.InMemory() {
		return nil
	}
	err := t.remap(tupleOffset(blocks))
	t.admitted = make([]atomic.Uint64, len(t.mem)/windowLen/64+1)
	t.asked.Store(0)
	return err
}

func (t *tupleFile) read(lba uint64, tuples []byte) error {
	off := tupleOffset(lba)
	if !t.mapped(off, len(tuples)) {
		return t.readFile(lba, tuples)
	}
	return t.access(func(mem []byte) { copy(tuples, mem[off:]) })
}

func (t *tupleFile) write(lba uint64, tuples []byte) error {
	off := tupleOffset(lba)
	if !t.mapped(off, len(tuples)) {
		return t.writeFile(lba, tuples)
	}
	return t.access(func(mem []byte) {
		// One store for each tuple, so that a kill cannot tear it.
		for dst, src := mem[off:], tuples; len(src) >= pi.TupleLen; dst, src = dst[pi.TupleLen:], src[pi.TupleLen:] {
			binary.NativeEndian.PutUint64(dst, binary.NativeEndian.Uint64(src))
		}
	})
}

// readFile and writeFile leave out the mapping. A pass over many blocks uses them, since
// its pages would count as memory and push out the busy ones.
func (t *tupleFile) readFile(lba uint64, tuples []byte) error {
	if err := readAt(t.file, tuples, tupleOffset(lba)); err != nil {
		return err
	}
	return t.decode(lba, tuples, true)
}

func (t *tupleFile) writeFile(lba uint64, tuples []byte) error {
	if t.sparse {
		return t.writeSparse(lba, tuples)
	}
	return writeAt(t.file, tuples, tupleOffset(lba))
}

// mapped reports whether to reach n bytes at off through the mapping. Either way
// gives the same bytes, so a race here costs only time or a window of memory.
func (t *tupleFile) mapped(off int64, n int) bool {
	if t.mem == nil {
		return false
	}
	for w := off / windowLen; w*windowLen < off+int64(n); w++ {
		word, bit := &t.admitted[w/64], uint64(1)<<(w%64)
		if word.Load()&bit == 0 {
			if !t.admit(w) {
				return false
			}
			word.Or(bit)
		}
	}
	return true
}

// admit maps a window if there is room. Its system calls are only advice.
func (t *tupleFile) admit(window int64) bool {
	asked := t.asked.Add(1)
	if asked == t.limit*missesPerWindow {
		for i := range t.admitted {
			t.admitted[i].Store(0)
		}
		_ = unix.Madvise(t.mem, unix.MADV_DONTNEED) // dirty pages stay in the page cache
		t.asked.Store(0)
	}
	if asked > t.limit {
		return false
	}
	mem := t.mem[window*windowLen:]
	_ = unix.Madvise(mem[:min(windowLen, len(mem))], unix.MADV_POPULATE_READ) // one call for many faults
	return true
}
