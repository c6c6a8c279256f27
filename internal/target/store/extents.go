package store

import (
	"encoding/binary"
	"errors"
	"math"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/internal/target/vfs"
	"github.com/iserctl/iserctl/pi"
)

// maxScan is the most bytes of tuples that one call of Extents reads. Holes in a
// sparse tuple file need no reading.
const maxScan = 32 << 20

// Extent is a run of blocks that are all holes, or all to be read.
type Extent struct {
	LBA, Blocks uint64
	Hole        bool
}

// Extents passes the runs from lba on to take, in order, until that returns false. It
// passes at least one, and may stop before the end of the LUN.
//
// A hole in the image counts as one only where its tuples are blank or those of zeros.
// Any other tuple has lost its data, and whoever copies the LUN has to meet that error.
// A hole has either blank tuples or valid ones, so its first block speaks for all.
func (l *LUN) Extents(lba uint64, take func(Extent) bool) error {
	buf := fillBuffers.Get().(*fillBuffer)
	defer fillBuffers.Put(buf)
	scan := tupleScan{lun: l, buf: buf.data[:], budget: maxScan}
	for total := l.Blocks(); lba < total && scan.budget > 0; {
		end, hole := l.imageRun(lba, total)
		if hole && l.tuples != nil {
			var kind holeKind
			var err error
			if end, kind, err = scan.run(lba, end); err != nil {
				return err
			}
			hole = kind != notAHole
		}
		if !take(Extent{lba, end - lba, hole}) {
			break
		}
		lba = end
	}
	return nil
}

// imageRun returns where the hole or the data at lba ends in the image. A block that
// is partly data is data.
func (l *LUN) imageRun(lba, total uint64) (end uint64, hole bool) {
	size := uint64(l.blockSize)
	if end = min(holeEnd(l.image, size, lba), total); end > lba {
		return end, true
	}
	next, err := l.image.NextHole(l.offset(lba+1) - 1)
	if err != nil { // as on a block device
		return total, false
	}
	return min(max((uint64(next)+size-1)/size, lba+1), total), false
}

// holeEnd returns the first of the units of f, from at on, that is not known to be a hole.
func holeEnd(f vfs.File, unit, at uint64) uint64 {
	data, err := f.NextData(int64(at * unit))
	if errors.Is(err, unix.ENXIO) {
		data, err = f.Size() // it may have been truncated
	}
	if err != nil {
		return at
	}
	return max(uint64(data)/unit, at)
}

// holeKind is what the tuple of a block in a hole of the image makes of it.
type holeKind uint8

const (
	notAHole holeKind = iota
	blankHole
	zeroedHole
)

// tupleScan sorts the tuples of holes. It takes no lock, since an answer about blocks
// that are being written is out of date anyway.
type tupleScan struct {
	lun    *LUN
	buf    []byte
	budget int // bytes left to read
}

// run returns how far the blocks from lba on are of one kind, up to limit.
func (s *tupleScan) run(lba, limit uint64) (end uint64, kind holeKind, err error) {
	if s.lun.pending.any() { // the file is behind
		return limit, notAHole, nil
	}
	t := s.lun.tuples
	// Most runs are short or very long, so the reads start small.
	for end, step := lba, uint64(512); ; step = min(4*step, windowLen*4/pi.TupleLen) {
		next := end
		if t.sparse {
			next = min(holeEnd(t.file, pi.TupleLen, end), limit)
		}
		found, n := blankHole, next-end
		if n == 0 {
			next = min(limit, end+step)
			tuples := s.buf[:(next-end)*pi.TupleLen]
			if err := readAt(t.file, tuples, tupleOffset(end)); err != nil {
				return 0, 0, err
			}
			s.budget -= len(tuples)
			found, n = s.alike(end, tuples)
		}
		if end > lba && found != kind {
			return end, kind, nil
		}
		if kind, end = found, end+n; end < next || end == limit || s.budget <= 0 {
			return end, kind, nil
		}
	}
}

// alike returns the kind of the first of these tuples, which are as the file has
// them, and how many in a row are of that kind.
func (s *tupleScan) alike(lba uint64, stored []byte) (kind holeKind, n uint64) {
	sparse, counts := s.lun.tuples.sparse, s.lun.piType != pi.Type3
	for ; len(stored) > 0; stored, n = stored[pi.TupleLen:], n+1 {
		tuple, found := binary.BigEndian.Uint64(stored), notAHole
		if sparse && tuple+1 <= 1 {
			tuple = ^tuple
		}
		// The guard of zeros is 0, and an application tag of all ones turns the checks off.
		if tuple == math.MaxUint64 {
			found = blankHole
		} else if tuple>>32 < math.MaxUint16 && (!counts || uint32(tuple) == uint32(lba+n)) {
			found = zeroedHole
		}
		if n > 0 && found != kind {
			break
		}
		kind = found
	}
	return kind, n
}
