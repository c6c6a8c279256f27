package store

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math"
	"os"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/internal/target/vfs"
	"github.com/iserctl/iserctl/pi"
)

// maxDenseTuples is the largest tuple file that a new LUN gets written out, in
// bytes. A larger one is sparse: the tuple of all ones and the tuple of all
// zeros trade places in it, so that a hole means "never written".
const maxDenseTuples = 1 << 30

// Sources for runs of one byte. Nothing writes to them.
var (
	allZeros [MaxTransfer]byte
	allOnes  = bytes.Repeat([]byte{0xff}, windowLen)
)

// invert makes the tuples of all ones and of all zeros trade places.
func invert(b []byte) {
	for ; len(b) > 0; b = b[pi.TupleLen:] {
		if w := binary.NativeEndian.Uint64(b); w == 0 || w == math.MaxUint64 {
			binary.NativeEndian.PutUint64(b, ^w)
		}
	}
}

// decode turns bytes of the file into the tuples of the blocks from lba on, in place.
func (t *tupleFile) decode(lba uint64, b []byte, wait bool) error {
	if !t.sparse {
		return nil
	}
	invert(b)
	return t.zeroed.trade(lba, b, wait)
}

// encode passes use the bytes that a sparse file has for tuples, and whether those are a hole.
func (t *tupleFile) encode(lba uint64, tuples []byte, use func(b []byte, hole bool) error) error {
	buf := scratches.Get().(*scratch)
	defer scratches.Put(buf)
	b := buf[:len(tuples)]
	copy(b, tuples)
	if err := t.zeroed.trade(lba, b, true); err != nil {
		return err
	}
	invert(b)
	return use(b, bytes.Equal(b, allZeros[:len(b)]))
}

func (t *tupleFile) writeSparse(lba uint64, tuples []byte) error {
	return t.encode(lba, tuples, func(b []byte, hole bool) error {
		if hole && len(b) > 0 {
			return fileError("write", t.file, punch(t.file, tupleOffset(lba), int64(len(b))))
		}
		return writeAt(t.file, b, tupleOffset(lba))
	})
}

// reserve takes the room for tuples before their blocks change, so that a full
// disk cannot part the two.
func (t *tupleFile) reserve(lba uint64, tuples []byte) error {
	if !t.sparse {
		return nil
	}
	return t.encode(lba, tuples, func(b []byte, hole bool) error {
		if hole {
			return nil
		}
		if err := t.file.Allocate(tupleOffset(lba), int64(len(b))); !errors.Is(err, unix.EOPNOTSUPP) {
			return fileError("make room in", t.file, err)
		}
		return nil
	})
}

// punch makes a part of a file read as zeros, and frees its space if the file
// system can.
func punch(f vfs.File, off, size int64) error {
	err := f.Punch(off, size)
	if !errors.Is(err, unix.EOPNOTSUPP) {
		return err
	}
	for end := off + size; off < end; off += windowLen {
		if _, err := transfer(f.Pwrite, allZeros[:min(end-off, windowLen)], off); err != nil {
			return err
		}
	}
	return nil
}

// hasHole reports whether the file at path is sparse.
func hasHole(fsys vfs.FS, path string, size int64) (bool, error) {
	f, err := fsys.Open(path, os.O_RDONLY)
	if err != nil {
		return false, err
	}
	defer f.Close()
	hole, err := f.NextHole(0)
	return hole < size, fileError("seek in", f, err)
}

// zerosFrom reports whether the file at path holds only zeros from off on.
func zerosFrom(fsys vfs.FS, path string, off int64) (bool, error) {
	f, err := fsys.Open(path, os.O_RDONLY)
	if err != nil {
		return false, err
	}
	defer f.Close()
	buf := make([]byte, windowLen)
	for {
		if off, err = f.NextData(off); errors.Is(err, unix.ENXIO) {
			return true, nil
		} else if err != nil {
			return false, fileError("seek in", f, err)
		}
		n, err := f.Pread(buf, off)
		if err != nil || !bytes.Equal(buf[:n], allZeros[:n]) {
			return false, fileError("read", f, err)
		}
		off += int64(n)
	}
}
