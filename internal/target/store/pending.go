package store

import (
	"bytes"
	"sync"
	"sync/atomic"
)

// maxPending bounds the tuples that discards and recovery leave pending, in bytes.
const maxPending = 64 << 20

// pendingTuples holds the changes whose blocks are in the image and whose tuples
// the disk has refused, as a copy-on-write file system does when it is full.
// Reads get the tuples from here. No change begins until all are stored, so their
// entries stay in the intent file for the next start.
type pendingTuples struct {
	size atomic.Int64 // bytes, and at least 1 for each change; it changes under mu

	mu      sync.Mutex
	changes []change // oldest first
}

func (p *pendingTuples) any() bool  { return p.size.Load() > 0 }
func (p *pendingTuples) full() bool { return p.size.Load() >= maxPending }

func (p *pendingTuples) add(c change) {
	p.mu.Lock()
	defer p.mu.Unlock()
	kept := change{intentEntry{lba: c.lba, tuples: bytes.Clone(c.tuples)}, c.end, c.slot}
	p.changes = append(p.changes, kept)
	p.size.Add(int64(len(c.tuples)) + 1)
}

// drain completes the changes in order, up to the first that fails again.
func (p *pendingTuples) drain(l *LUN) error {
	if !p.any() {
		return nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for ; len(p.changes) > 0; p.changes = p.changes[1:] {
		if err := l.complete(p.changes[0]); err != nil {
			return err
		}
		p.size.Add(-int64(len(p.changes[0].tuples)) - 1)
	}
	p.changes = nil
	return nil
}

// read returns the tuples of blocks whose range is locked, pending ones included.
func (p *pendingTuples) read(from *tupleFile, lba uint64, tuples []byte) error {
	if !p.any() {
		return from.read(lba, tuples)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	err := from.read(lba, tuples)
	for _, c := range p.changes {
		if off := tupleOffset(c.lba) - tupleOffset(lba); -int64(len(c.tuples)) < off && off < int64(len(tuples)) {
			copy(tuples[max(off, 0):], c.tuples[max(-off, 0):])
		}
	}
	return err
}

// storeWithoutEntry stores tuples behind those that are pending, or leaves them so.
func (l *LUN) storeWithoutEntry(lba uint64, tuples []byte) error {
	l.pending.add(change{intentEntry: intentEntry{lba: lba, tuples: tuples}, slot: noSlot})
	return l.pending.drain(l)
}
