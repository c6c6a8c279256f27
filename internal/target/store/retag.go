package store

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/pi"
)

// retag gives the tuples of f to the blocks from lba on that are a hole already, and
// returns how far it got: to end, or to the edge of a chunk.
//
// Their data stays as it is and fits the old tuples no better than the new, so this takes
// none of the steps of a change. After an error it leaves the rest to those steps, which
// know what to do about it.
func (l *LUN) retag(f fill, lba, end uint64, buf *scratch) (done uint64) {
	chunk := uint64(chunkSize / l.blockSize)
	held, _ := l.ranges.lock(request{lba: lba / chunk * chunk, end: (end + chunk - 1) / chunk * chunk, write: true, wait: true})
	defer l.ranges.unlock(held)
	data := holeEnd(l.image, uint64(l.blockSize), lba)
	if data < end {
		end = data / chunk * chunk
	}
	if end <= lba || l.makeWritable() != nil {
		return lba
	}
	// What reads as a hole may still have room set aside.
	if err := l.image.Punch(l.offset(lba), l.offset(end-lba)); err != nil && !errors.Is(err, unix.EOPNOTSUPP) {
		return lba
	}
	for l.tuples != nil && lba < end {
		next, err := l.tuples.retag(f, lba, end, min(data, l.Blocks()), buf)
		if err != nil {
			return lba
		}
		lba = next
	}
	return end
}

// retag is one step of LUN.retag, which has locked whole chunks. The image is a hole up to data.
//
// A client zeroes a disk in pieces that end anywhere. So a chunk that one piece begins gets its
// byte at once, and the piece that completes it leaves no tuple stored.
func (t *tupleFile) retag(f fill, lba, end, data uint64, buf *scratch) (next uint64, err error) {
	chunk := t.zeroed.chunkBlocks
	first, last := lba/chunk*chunk, lba/chunk*chunk+chunk
	next = min(end, last)
	protects := t.sparse && f.at(lba) == t.zeroed.tupleOfZeros(lba)
	if lba == first && (protects || t.sparse && f.tuple == blankTuple) {
		bare := min(data, holeEnd(t.file, pi.TupleLen, lba))
		if whole := min(end, bare) / chunk * chunk; whole > lba {
			return whole, t.zeroed.set(lba, whole, protects)
		}
		if protects && bare >= last {
			return next, t.beginChunk(first, next, last)
		}
	}
	if protects && next == last { // all of its tuples may come out as a hole
		tuples := buf[:tupleOffset(chunk)]
		if err := t.readFile(first, tuples); err != nil {
			return 0, err
		}
		f.generate(tuples[tupleOffset(lba-first):], lba)
		return next, t.writeFile(first, tuples)
	}
	return next, t.writeFile(lba, f.generate(buf[:tupleOffset(next-lba)], lba))
}

// beginChunk protects the blocks before end of a chunk that is a hole in both files. If it
// is cut short, the others are protected too, and they are zeros as well.
func (t *tupleFile) beginChunk(first, end, last uint64) error {
	if _, zeroed, err := t.zeroed.run(first, last, true); err != nil || zeroed {
		return err
	}
	if err := t.zeroed.set(first, last, true); err != nil {
		return err
	}
	return t.writeFile(end, allOnes[:tupleOffset(last-end)])
}
