package store

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"sync"

	"github.com/iserctl/iserctl/pi"
)

// fillBuffer holds one step of a WriteSame.
type fillBuffer struct {
	data   [MaxTransfer]byte
	tuples [MaxTuples]byte
}

var fillBuffers = sync.Pool{New: func() any { return new(fillBuffer) }}

// fill is the tuples of blocks that are all alike.
type fill struct {
	lba    uint64
	tuple  uint64 // of the block at lba
	counts bool   // the reference tag goes up with each block
}

func (f fill) at(lba uint64) uint64 {
	if !f.counts {
		return f.tuple
	}
	return f.tuple&^math.MaxUint32 | (f.tuple+lba-f.lba)&math.MaxUint32
}

// generate returns tuples, filled with those of the blocks from lba on.
func (f fill) generate(tuples []byte, lba uint64) []byte {
	for b := tuples; len(b) > 0; b, lba = b[pi.TupleLen:], lba+1 {
		binary.BigEndian.PutUint64(b, f.at(lba))
	}
	return tuples
}

// Unmap makes blocks read as zeros that were never written, and frees their
// space if the file system can.
func (l *LUN) Unmap(lba, blocks uint64) error {
	return l.punchAll(fill{lba: lba, tuple: blankTuple}, blocks)
}

// WriteSame stores one block at each of many LBAs. tuple is that of the first,
// and its reference tag counts up if the PI type says so. With unmap, a block of
// zeros takes no space, and its tuples are valid all the same.
func (l *LUN) WriteSame(lba, blocks uint64, block, tuple []byte, unmap bool) error {
	if len(block) != l.blockSize || len(tuple) != l.TuplesLen(l.blockSize) {
		return fmt.Errorf("%s: cannot repeat %d bytes and %d bytes of tuples", l.path, len(block), len(tuple))
	}
	f := fill{lba: lba, tuple: blankTuple}
	if len(tuple) > 0 {
		f.tuple = binary.BigEndian.Uint64(tuple)
	}
	f.counts = l.piType != pi.Type3 && f.tuple != blankTuple
	if unmap && bytes.Equal(block, allZeros[:len(block)]) {
		return l.punchAll(f, blocks)
	}
	buf := fillBuffers.Get().(*fillBuffer)
	defer fillBuffers.Put(buf)
	for i := range min(blocks, uint64(MaxTransfer/l.blockSize)) {
		copy(buf.data[l.offset(i):], block)
	}
	return l.inSteps(lba, blocks, func(lba uint64, size int) error {
		return l.Write(lba, buf.data[:size], f.generate(buf.tuples[:l.TuplesLen(size)], lba))
	})
}

// punchAll makes a hole of so many blocks, with the tuples of f.
func (l *LUN) punchAll(f fill, blocks uint64) error {
	buf := scratches.Get().(*scratch)
	defer scratches.Put(buf)
	done, end := f.lba, f.lba+blocks
	return l.inSteps(f.lba, blocks, func(lba uint64, size int) error {
		if lba >= done {
			done = l.retag(f, lba, end, buf)
		}
		if lba < done {
			return nil
		}
		return l.punchBlocks(lba, size, f.generate(buf[:l.TuplesLen(size)], lba))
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
	held, _ := l.ranges.lock(request{lba: lba, end: c.end, write: true, wait: true})
	defer l.ranges.unlock(held)
	c.slot = held.slot
	switch err := l.begin(c); {
	case noSpace(err) && bytes.Equal(tuples, allOnes[:len(tuples)]):
		if l.isBare(c) { // it would free nothing, and in a zeroed chunk its tuples would take room
			return nil
		}
		if err := l.makeRoom(c); err != nil {
			return err
		}
		return l.Sync() // it has set no mark, and retag counts on a hole being durable or marked
	case err != nil:
		return err
	}
	err := l.punch(&c)
	return errors.Join(err, l.finish(c))
}

// isBare reports whether the blocks of c take no room, and nor do their tuples. They
// then read as zeros that pass their checks.
func (l *LUN) isBare(c change) bool {
	if !l.sparse || l.tuples == nil || l.pending.any() {
		return false
	}
	data, err := l.image.NextAllocated(l.offset(c.lba))
	return err == nil && data >= l.offset(c.end) && holeEnd(l.tuples.file, pi.TupleLen, c.lba) >= c.end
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
