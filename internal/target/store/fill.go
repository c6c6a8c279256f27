package store

import (
	"bytes"
	"errors"
	"fmt"
	"sync"

	"github.com/iserctl/iserctl/pi"
)

// fillBuffer holds one step of a WriteSame.
type fillBuffer struct {
	data   [MaxTransfer]byte
	tuples [MaxTuples]byte
}

var fillBuffers = sync.Pool{New: func() any { return new(fillBuffer) }}

// Unmap makes blocks read as zeros that were never written, and frees their
// space if the file system can.
func (l *LUN) Unmap(lba, blocks uint64) error {
	return l.inSteps(lba, blocks, func(lba uint64, size int) error {
		return l.punchBlocks(lba, size, allOnes[:l.TuplesLen(size)])
	})
}

// WriteSame stores one block at each of many LBAs. tuple is that of the first,
// and its reference tag counts up if the PI type says so. With unmap, a block of
// zeros takes no space, and its tuples are valid all the same.
func (l *LUN) WriteSame(lba, blocks uint64, block, tuple []byte, unmap bool) error {
	if len(block) != l.blockSize || len(tuple) != l.TuplesLen(l.blockSize) {
		return fmt.Errorf("%s: cannot repeat %d bytes and %d bytes of tuples", l.path, len(block), len(tuple))
	}
	buf := fillBuffers.Get().(*fillBuffer)
	defer fillBuffers.Put(buf)
	unmap = unmap && bytes.Equal(block, allZeros[:len(block)])
	for i := uint64(0); !unmap && i < min(blocks, uint64(MaxTransfer/l.blockSize)); i++ {
		copy(buf.data[l.offset(i):], block)
	}
	var next pi.Tuple
	if len(tuple) > 0 {
		next = pi.DecodeTuple(tuple)
	}
	counts := l.piType != pi.Type3 && !bytes.Equal(tuple, allOnes[:len(tuple)])
	return l.inSteps(lba, blocks, func(lba uint64, size int) error {
		tuples := buf.tuples[:l.TuplesLen(size)]
		for b := tuples; len(b) > 0; b = b[pi.TupleLen:] {
			if next.Encode(b); counts {
				next.RefTag++
			}
		}
		if unmap {
			return l.punchBlocks(lba, size, tuples)
		}
		return l.Write(lba, buf.data[:size], tuples)
	})
}

// inSteps cuts a range into transfers. It cuts at multiples of MaxTransfer,
// because a file system frees only whole blocks of its own.
func (l *LUN) inSteps(lba, blocks uint64, step func(lba uint64, size int) error) error {
	if !l.Holds(lba, blocks) {
		return fmt.Errorf("%s: cannot fill %d blocks at LBA %d", l.path, blocks, lba)
	}
	most := uint64(MaxTransfer / l.blockSize)
	for end := lba + blocks; lba < end; {
		n := min(end-lba, most-lba%most)
		if err := step(lba, int(n)*l.blockSize); err != nil {
			return err
		}
		lba += n
	}
	return nil
}

// punchBlocks is a write of size bytes of zeros that leaves a hole.
func (l *LUN) punchBlocks(lba uint64, size int, tuples []byte) error {
	c := change{intentEntry: intentEntry{lba: lba, tuples: tuples, zeros: true}, end: lba + uint64(size/l.blockSize)}
	c.slot, _ = l.ranges.lock(request{lba: lba, end: c.end, write: true, wait: true})
	defer l.ranges.unlock(c.slot)
	switch err := l.begin(c); {
	case noSpace(err) && bytes.Equal(tuples, allOnes[:len(tuples)]):
		return l.makeRoom(c)
	case err != nil:
		return err
	}
	err := l.punch(&c)
	return errors.Join(err, l.finish(c))
}

// punch leaves c with the tuples that fit its blocks afterwards.
func (l *LUN) punch(c *change) error {
	err := punch(l.image, l.offset(c.lba), l.offset(c.end-c.lba))
	if err == nil {
		return nil
	}
	var unsettled error
	if l.tuples != nil { // any of the blocks may have changed
		c.tuples, _, unsettled = l.settle(c.intentEntry)
	}
	return errors.Join(fmt.Errorf("unmap LBA %d of %s: %w", c.lba, l.path, err), unsettled)
}
