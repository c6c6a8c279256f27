package store

import (
	"bytes"
	"context"
	"errors"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/pi"
)

// A missing tuple is a blank one, of eight 0xFF. Any other tuple stays, even one that
// is wrong or turns the checks off, because somebody wrote it.
//
// Making one needs no intent entry, since the block does not change, and no mark,
// which would let a power loss hide real damage nearby. Nor can the tuple outlast its
// data: Open has synced the image, and whatever has changed since is in a marked region.

// allocationUnit is the least that a file system allocates, as a rule.
const allocationUnit = 4096

var errSyncFailed = errors.New("a sync has failed; restart the target")

// tally counts blocks by what protecting did with them.
type tally struct {
	made       uint64
	escaped    uint64 // they keep a tuple that turns the checks off
	unreadable uint64
}

// protection makes the missing tuples of a run of blocks, whose range is locked for writing.
type protection struct {
	lun          *LUN
	data, tuples []byte // buffers
	holes        bool   // blocks in a hole get tuples too
	tally
}

func (p *protection) cover(ctx context.Context, e extent) error {
	l := p.lun
	if l.syncs.broken.Load() { // the cache may show data that the disk will never have
		return errSyncFailed
	}
	if err := errors.Join(l.pending.drain(l), l.start()); err != nil {
		return err
	}
	tuples := p.tuples[:tupleOffset(e.end-e.lba)]
	if err := l.tuples.readFile(e.lba, tuples); err != nil {
		return err
	}
	tupleOf := func(lba uint64) []byte { return tuples[tupleOffset(lba-e.lba):][:pi.TupleLen] }
	for lba := e.lba; lba < e.end; {
		end := lba
		for end < e.end && bytes.Equal(tupleOf(end), allOnes[:pi.TupleLen]) {
			end++
		}
		if end == lba {
			if t := pi.DecodeTuple(tupleOf(lba)); t.AppTag == 0xffff && (l.piType != pi.Type3 || t.RefTag == 0xffffffff) {
				p.escaped++
			}
			lba++
			continue
		}
		if err := p.coverBlank(ctx, extent{lba, end}, tuples[tupleOffset(lba-e.lba):]); err != nil {
			return err
		}
		lba = end
	}
	return nil
}

// coverBlank protects blocks that all have blank tuples, which it may overwrite in scratch.
func (p *protection) coverBlank(ctx context.Context, e extent, scratch []byte) error {
	l := p.lun
	if e.lba = p.skipHole(e.lba); e.lba >= e.end {
		return nil
	}
	data := p.data[:l.offset(e.end-e.lba)]
	if err := readAt(l.image, data, l.offset(e.lba)); errors.Is(err, unix.EIO) {
		return p.coverEach(ctx, e, scratch)
	} else if err != nil {
		return err
	}
	unit := uint64(allocationUnit / l.blockSize)
	part := func(lba, end uint64) []byte { return data[l.offset(lba-e.lba):l.offset(end-e.lba)] }
	first := e.lba
	for lba := e.lba; lba < e.end; {
		end := min(lba-lba%unit+unit, e.end)
		// Only zeros can be a hole. Asking where the data ends would cost a walk through the whole file.
		if b := part(lba, end); bytes.Equal(b, allZeros[:len(b)]) {
			if next := min(p.skipHole(lba), e.end); next > lba {
				if err := p.store(first, part(first, lba), scratch); err != nil {
					return err
				}
				first, end = next, next
			}
		}
		lba = end
	}
	return p.store(first, part(first, e.end), scratch)
}

// coverEach passes over the blocks that cannot be read.
func (p *protection) coverEach(ctx context.Context, e extent, scratch []byte) error {
	if e.end-e.lba == 1 {
		p.unreadable++
		return nil
	}
	for lba := e.lba; lba < e.end; lba++ {
		if err := errors.Join(ctx.Err(), p.coverBlank(ctx, extent{lba, lba + 1}, scratch)); err != nil {
			return err
		}
	}
	return nil
}

// skipHole returns the first block from lba on that may need a tuple.
func (p *protection) skipHole(lba uint64) uint64 {
	if p.holes {
		return lba
	}
	next, err := p.lun.image.NextAllocated(p.lun.offset(lba))
	if err != nil { // the read will tell
		return lba
	}
	return uint64(next / int64(p.lun.blockSize))
}

func (p *protection) store(lba uint64, data, scratch []byte) error {
	if len(data) == 0 {
		return nil
	}
	l := p.lun
	tuples := scratch[:l.TuplesLen(len(data))]
	pi.Generate(pi.Params{Type: l.piType, BlockSize: l.blockSize, RefTag: uint32(lba)}, data, tuples)
	err := l.tuples.writeFile(lba, tuples)
	if err == nil {
		p.made += uint64(len(tuples) / pi.TupleLen)
	}
	return err
}

type unitBuffer struct {
	data   [allocationUnit]byte
	tuples [allocationUnit / 512 * pi.TupleLen]byte
}

var unitBuffers = sync.Pool{New: func() any { return new(unitBuffer) }}

// protectAround comes before a write to e. That allocates whole pages, and the pass may
// have gone by when the other blocks of those pages were a hole.
func (l *LUN) protectAround(e extent, wait bool) error {
	unit := uint64(allocationUnit / l.blockSize)
	for _, edge := range [...]extent{{e.lba - e.lba%unit, e.lba}, {e.end, min((e.end+unit-1)/unit*unit, l.Blocks())}} {
		if edge.lba >= edge.end {
			continue
		}
		held, ok := l.ranges.lock(request{lba: edge.lba, end: edge.end, write: true, wait: wait})
		if !ok {
			return ErrWouldBlock
		}
		buf := unitBuffers.Get().(*unitBuffer)
		p := protection{lun: l, data: buf.data[:], tuples: buf.tuples[:], holes: true}
		_ = p.cover(context.Background(), edge) // the write may still work, and the next pass makes up for it
		unitBuffers.Put(buf)
		l.ranges.unlock(held)
	}
	return nil
}
