package store

import (
	"encoding/binary"
	"errors"
	"io/fs"
	"math"
	"os"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/internal/target/vfs"
	"github.com/iserctl/iserctl/pi"
)

const (
	// chunkSize is the bytes of the image that one byte of the map stands for.
	chunkSize = 1 << 20

	blankTuple = math.MaxUint64
)

// zeroedMap lets a LUN with sparse tuples protect zeros without storing a tuple for
// each block. It has a byte for each chunk. Where that is not 0, the blank tuple and
// the tuple of a block of zeros trade places, so a hole in the tuple file means zeros
// that are protected.
//
// A byte changes only while its chunk is a hole in the image and in the tuple file.
// Both of its values fit such blocks, so the change needs no entry and no mark. A
// chunk that is locked for a read or a write keeps its byte.
//
// The file is made when it is first needed, and is all zeros past its end.
type zeroedMap struct {
	fs          vfs.FS
	path        string
	chunkBlocks uint64
	counts      bool // reference tags are the LBA, and not 0

	making sync.Mutex
	file   atomic.Pointer[vfs.File]
}

// scratch is room for the tuples of a transfer, or for a part of the map.
type scratch [MaxTuples]byte

var scratches = sync.Pool{New: func() any { return new(scratch) }}

func openZeroed(fsys vfs.FS, path string, f format) (*zeroedMap, error) {
	m := &zeroedMap{fs: fsys, path: path, chunkBlocks: uint64(chunkSize / f.blockSize), counts: f.piType != pi.Type3}
	if !f.sparse {
		return m, nil
	}
	file, err := fsys.Open(path, os.O_RDWR|unix.O_NOFOLLOW)
	if err == nil {
		m.file.Store(&file)
	} else if !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return m, nil
}

// opened returns the file, or nil if there is none yet.
func (m *zeroedMap) opened() vfs.File {
	if f := m.file.Load(); f != nil {
		return *f
	}
	return nil
}

// tupleOfZeros returns the tuple of a block of zeros as a number. Its guard is 0.
func (m *zeroedMap) tupleOfZeros(lba uint64) uint64 {
	if m.counts {
		return lba & math.MaxUint32
	}
	return 0
}

// trade turns the tuples of the blocks from lba on into what the tuple file is given,
// or back, in place. Unless it may wait, it can fail with ErrWouldBlock.
func (m *zeroedMap) trade(lba uint64, tuples []byte, wait bool) error {
	if m.opened() == nil {
		return nil
	}
	known, zeroed := uint64(0), false // the end of the chunk that was looked up last
	for ; len(tuples) > 0; lba, tuples = lba+1, tuples[pi.TupleLen:] {
		tuple, zeros := binary.BigEndian.Uint64(tuples), m.tupleOfZeros(lba)
		if tuple != blankTuple && tuple != zeros {
			continue
		}
		if lba >= known {
			var err error
			if known, zeroed, err = m.run(lba, lba+1, wait); err != nil {
				return err
			}
		}
		if zeroed {
			binary.BigEndian.PutUint64(tuples, tuple^blankTuple^zeros)
		}
	}
	return nil
}

// run reports whether the chunk of lba is zeroed, and where a run of chunks like it
// ends. It looks no further than the chunk that holds the block before limit.
func (m *zeroedMap) run(lba, limit uint64, wait bool) (end uint64, zeroed bool, err error) {
	f, first, last := m.opened(), lba/m.chunkBlocks, (limit-1)/m.chunkBlocks
	if f == nil {
		return (last + 1) * m.chunkBlocks, false, nil
	}
	buf := scratches.Get().(*scratch)
	defer scratches.Put(buf)
	b := buf[:min(last-first+1, uint64(len(buf)))]
	if !wait {
		if !f.ReadCached(b, int64(first)) {
			return 0, false, ErrWouldBlock
		}
	} else if n, err := transfer(f.Pread, b, int64(first)); errors.Is(err, errTruncated) {
		clear(b[n:])
	} else if err != nil {
		return 0, false, fileError("read", f, err)
	}
	n := 1
	for zeroed = b[0] != 0; n < len(b) && (b[n] != 0) == zeroed; {
		n++
	}
	return (first + uint64(n)) * m.chunkBlocks, zeroed, nil
}

// set gives one value to the whole chunks of [lba, end).
func (m *zeroedMap) set(lba, end uint64, zeroed bool) error {
	if !zeroed && m.opened() == nil {
		return nil
	}
	f, err := m.make()
	first, last := int64(lba/m.chunkBlocks), int64(end/m.chunkBlocks)
	if err == nil && !zeroed {
		return fileError("write", f, punch(f, first, last-first))
	}
	for ; first < last && err == nil; first += windowLen {
		err = writeAt(f, allOnes[:min(last-first, windowLen)], first)
	}
	return err
}

// make returns the file, whose name is durable.
func (m *zeroedMap) make() (vfs.File, error) {
	m.making.Lock()
	defer m.making.Unlock()
	if f := m.opened(); f != nil {
		return f, nil
	}
	f, err := createNew(m.fs, m.path)
	if err != nil {
		return nil, err
	}
	if err := m.fs.SyncDir(m.path); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	m.file.Store(&f)
	return f, nil
}

func (m *zeroedMap) close() error {
	if f := m.opened(); f != nil {
		return f.Close()
	}
	return nil
}
