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

// chunkCost is how many of those bytes a byte of the map of zeroed chunks counts as. So one
// call covers at most 256 GiB of holes, and a copy's many calls do not each walk the whole map.
const chunkCost = 128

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
// The same goes for tuples that cannot be read.
// A hole has either blank tuples or valid ones, so its first block speaks for all.
func (l *LUN) Extents(lba uint64, take func(Extent) bool) {
	buf := fillBuffers.Get().(*fillBuffer)
	defer fillBuffers.Put(buf)
	scan := tupleScan{lun: l, buf: buf.data[:], budget: maxScan}
	for total := l.Blocks(); lba < total && scan.budget > 0; {
		end, hole := l.imageRun(lba, total)
		if hole && l.tuples != nil {
			var kind holeKind
			end, kind = scan.run(lba, end)
			hole = kind != notAHole
		}
		if !take(Extent{lba, end - lba, hole}) {
			break
		}
		lba = end
	}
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
func (s *tupleScan) run(lba, limit uint64) (end uint64, kind holeKind) {
	if s.lun.pending.any() { // the file is behind
		return limit, notAHole
	}
	t := s.lun.tuples
	// Most runs are short or very long, so the reads start small.
	for end, step := lba, uint64(512); ; step = min(4*step, windowLen*4/pi.TupleLen) {
		next := end
		if t.sparse {
			next = min(holeEnd(t.file, pi.TupleLen, end), limit)
		}
		var found holeKind
		var err error
		if next > end {
			next, found, err = s.unstored(end, next)
		} else {
			next, found, err = s.stored(end, min(limit, end+step))
		}
		if err != nil { // and the answer ends, since each try can cost a drive seconds
			next, found, s.budget = min(limit, end+step), notAHole, 0
		}
		if end > lba && found != kind {
			return end, kind
		}
		if kind, end = found, next; end == limit || s.budget <= 0 {
			return end, kind
		}
	}
}

// unstored is a step of run over a hole in the tuple file.
func (s *tupleScan) unstored(lba, limit uint64) (end uint64, kind holeKind, err error) {
	m := s.lun.tuples.zeroed
	end, zeroed, err := m.run(lba, limit, true)
	if err == nil && m.opened() != nil {
		s.budget -= int((end-lba)/m.chunkBlocks) * chunkCost
	}
	if zeroed {
		return min(end, limit), zeroedHole, err
	}
	return min(end, limit), blankHole, err
}

// stored is a step of run that reads the tuples.
func (s *tupleScan) stored(lba, limit uint64) (end uint64, kind holeKind, err error) {
	tuples := s.buf[:(limit-lba)*pi.TupleLen]
	s.budget -= len(tuples)
	if err := s.lun.tuples.readFile(lba, tuples); err != nil {
		return 0, 0, err
	}
	counts := s.lun.piType != pi.Type3
	for end = lba; len(tuples) > 0; end, tuples = end+1, tuples[pi.TupleLen:] {
		tuple, found := binary.BigEndian.Uint64(tuples), notAHole
		// The guard of zeros is 0, and an application tag of all ones turns the checks off.
		if tuple == blankTuple {
			found = blankHole
		} else if tuple>>32 < math.MaxUint16 && (!counts || uint32(tuple) == uint32(end)) {
			found = zeroedHole
		}
		if end > lba && found != kind {
			break
		}
		kind = found
	}
	return end, kind, nil
}
