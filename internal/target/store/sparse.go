package store

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io/fs"
	"math"
	"os"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/pi"
)

// maxDenseTuples is the largest tuple file that a new LUN gets written out, in
// bytes. A larger one is sparse: the tuple of all ones and the tuple of all
// zeros trade places in it, so that a hole means "never written".
const maxDenseTuples = 1 << 30

// Sources for runs of one byte. Nothing writes to them.
var (
	allZeros [windowLen]byte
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
			_, err = transfer(unix.Pwrite, t.fd, allOnes[:n], off)
		case math.MaxUint64:
			err = punch(unix.Fallocate, t.fd, off, int64(n))
		default:
			_, err = transfer(unix.Pwrite, t.fd, tuples[:n], off)
		}
		tuples, off = tuples[n:], off+int64(n)
	}
	if err != nil {
		return &fs.PathError{Op: "write", Path: t.file.Name(), Err: err}
	}
	return nil
}

// reserve takes the room for tuples before their blocks change, so that a full
// disk cannot part the two.
func (t *tupleFile) reserve(call fallocateFunc, lba uint64, tuples []byte) error {
	if !t.sparse || bytes.Equal(tuples, allOnes[:len(tuples)]) {
		return nil
	}
	err := allocate(call, t.fd, unix.FALLOC_FL_KEEP_SIZE, tupleOffset(lba), int64(len(tuples)))
	if err != nil && !errors.Is(err, unix.EOPNOTSUPP) {
		return &fs.PathError{Op: "make room in", Path: t.file.Name(), Err: err}
	}
	return nil
}

type fallocateFunc func(fd int, mode uint32, off, size int64) error

func allocate(call fallocateFunc, fd int, mode uint32, off, size int64) error {
	for {
		if err := call(fd, mode, off, size); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

// punch makes a part of a file read as zeros, and frees its space if the file
// system can.
func punch(call fallocateFunc, fd int, off, size int64) error {
	err := allocate(call, fd, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, off, size)
	if !errors.Is(err, unix.EOPNOTSUPP) {
		return err
	}
	for end := off + size; off < end; off += windowLen {
		if _, err := transfer(unix.Pwrite, fd, allZeros[:min(end-off, windowLen)], off); err != nil {
			return err
		}
	}
	return nil
}

// hasHole reports whether the file at path is sparse.
func hasHole(path string, size int64) (bool, error) {
	f, err := os.Open(path)
	if err != nil {
		return false, err
	}
	defer f.Close()
	hole, err := f.Seek(0, unix.SEEK_HOLE)
	return hole < size, err
}

// zerosFrom reports whether the file at path holds only zeros from off on.
func zerosFrom(path string, off int64) (bool, error) {
	f, err := os.Open(path)
	if err != nil {
		return false, err
	}
	defer f.Close()
	buf := make([]byte, windowLen)
	for {
		if off, err = f.Seek(off, unix.SEEK_DATA); errors.Is(err, unix.ENXIO) {
			return true, nil
		} else if err != nil {
			return false, err
		}
		n, err := f.Read(buf)
		if err != nil || !bytes.Equal(buf[:n], allZeros[:n]) {
			return false, err
		}
		off += int64(n)
	}
}
