package store

import (
	"bytes"

	"github.com/iserctl/iserctl/pi"
)

// rewrite hands the marked regions to the disk once more after a failed sync. The
// kernel calls the pages that it could not write clean, and keeps them in its cache
// until it needs the room. No byte changes and no tuple is made, so a block that is
// already gone from there stays bad.
func (l *LUN) rewrite(marked []extent) error {
	const step = MaxTransfer
	data, tuples := make([]byte, step), make([]byte, l.TuplesLen(step))
	for _, e := range marked {
		for lba := e.lba; lba < e.end; lba += uint64(step / l.blockSize) {
			size := int(min(step, l.offset(e.end-lba)))
			if err := l.rewriteStep(lba, data[:size], tuples[:l.TuplesLen(size)]); err != nil {
				return err
			}
		}
	}
	return nil
}

func (l *LUN) rewriteStep(lba uint64, data, tuples []byte) error {
	if err := l.read(lba, data, tuples); err != nil {
		return err
	}
	const unchecked, zeros, other = 0, 1, 2
	kind := func(i int) int {
		switch {
		case bytes.Equal(tuples[i*pi.TupleLen:][:pi.TupleLen], allOnes[:pi.TupleLen]):
			return unchecked
		case bytes.Equal(data[i*l.blockSize:][:l.blockSize], allZeros[:l.blockSize]):
			return zeros
		}
		return other
	}
	for first, end, blocks := 0, 0, len(data)/l.blockSize; first < blocks; first = end {
		run := kind(first)
		for end = first + 1; end < blocks && kind(end) == run; {
			end++
		}
		var err error
		switch off, part := l.offset(lba+uint64(first)), data[first*l.blockSize:end*l.blockSize]; run {
		case zeros: // they may be a hole, which a write would fill
			err = punch(l.image, off, int64(len(part)))
		case other:
			err = writeAt(l.image, part, off)
		}
		if err != nil {
			return err
		}
	}
	return l.tuples.write(lba, tuples)
}
