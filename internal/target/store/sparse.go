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

// kindOf tells the two tuples that trade places from the rest, which give 1.
func kindOf(tuple []byte) uint64 {
	if w := binary.NativeEndian.Uint64(tuple); w == 0 || w == math.MaxUint64 {
		return w
	}
	return 1
}

// decode turns bytes of the file into tuples, in place.
func (t *tupleFile) decode(b []byte) {
	for ; t.sparse && len(b) > 0; b = b[pi.TupleLen:] {
		if kind := kindOf(b); kind != 1 {
			binary.NativeEndian.PutUint64(b, ^kind)
		}
	}
}

func (t *tupleFile) writeSparse(off int64, tuples []byte) (err error) {
	for len(tuples) > 0 && err == nil {
		kind, n := kindOf(tuples), pi.TupleLen
		for n < len(tuples) && kindOf(tuples[n:]) == kind {
			n += pi.TupleLen
		}
		switch kind {
		case 0:
			err = writeAt(t.file, allOnes[:n], off)
		case math.MaxUint64:
			err = fileError("write", t.file, punch(t.file, off, int64(n)))
		default:
			err = writeAt(t.file, tuples[:n], off)
		}
		tuples, off = tuples[n:], off+int64(n)
	}
	return err
}

// reserve takes the room for tuples before their blocks change, so that a full
// disk cannot part the two.
func (t *tupleFile) reserve(lba uint64, tuples []byte) error {
	if !t.sparse || bytes.Equal(tuples, allOnes[:len(tuples)]) {
		return nil
	}
	err := t.file.Allocate(tupleOffset(lba), int64(len(tuples)))
	if errors.Is(err, unix.EOPNOTSUPP) {
		return nil
	}
	return fileError("make room in", t.file, err)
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
