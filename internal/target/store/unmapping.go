package store

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// A full copy-on-write file system takes no write, not even to the intent file, and
// only a hole makes room. It still takes changes of metadata, as it must to punch one.
// So there an UNMAP is recorded in an extended attribute of the image.
const (
	unmappingAttr = "user.iserctl.unmapping"
	rangeLen      = 16 // the first LBA and the one after the last, big-endian
	maxRanges     = 128
)

// unmapping is that attribute.
type unmapping struct {
	any    atomic.Bool // ranges has some
	mu     sync.Mutex
	ranges []extent
}

func (u *unmapping) set(ranges []extent) {
	u.ranges = ranges
	u.any.Store(ranges != nil)
}

func parseUnmapping(b []byte, blocks uint64) (ranges []extent) {
	for ; len(b) >= rangeLen && len(ranges) < maxRanges; b = b[rangeLen:] {
		if e := (extent{binary.BigEndian.Uint64(b), binary.BigEndian.Uint64(b[8:])}); e.lba < e.end && e.end <= blocks {
			ranges = append(ranges, e)
		}
	}
	return ranges
}

// noteUnmapping adds e to the attribute. The caller holds its mutex.
func (l *LUN) noteUnmapping(e extent) error {
	ranges := append([]extent{}, l.unmapping.ranges...)
	switch last := len(ranges) - 1; {
	case last >= 0 && ranges[last].end == e.lba:
		ranges[last].end = e.end
	case len(ranges) == maxRanges:
		return fmt.Errorf("%w: %d discards have freed nothing yet; make room beside %s", unix.ENOSPC, maxRanges, l.path)
	default:
		ranges = append(ranges, e)
	}
	var b []byte
	for _, e := range ranges {
		b = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(b, e.lba), e.end)
	}
	if err := l.image.SetAttr(unmappingAttr, b); err != nil {
		return fileError("record a discard in an extended attribute of", l.image, err)
	}
	l.unmapping.set(ranges)
	return nil
}

// forgetUnmapping removes the attribute once the tuples of its blocks are durable. That
// comes before the next write, after which it could hide damage.
func (l *LUN) forgetUnmapping() error {
	u := &l.unmapping
	if !u.any.Load() {
		return nil
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.ranges == nil {
		return nil
	}
	if err := l.pending.drain(l); err != nil {
		return err
	}
	if err := l.Sync(); err != nil {
		return err
	}
	if err := l.image.SetAttr(unmappingAttr, nil); err != nil {
		return fileError("remove an extended attribute of", l.image, err)
	}
	u.set(nil)
	return nil
}

// settleUnmapping gives the tuple of an unmapped block to each block of the recorded
// ranges that has become zeros.
func (l *LUN) settleUnmapping() error {
	b := make([]byte, maxRanges*rangeLen)
	n, _ := l.image.Attr(unmappingAttr, b) // most images have none
	l.unmapping.set(parseUnmapping(b[:max(n, 0)], l.Blocks()))
	for _, e := range l.unmapping.ranges {
		err := l.inSteps(e.lba, e.end-e.lba, func(lba uint64, size int) error {
			return l.replay(intentEntry{lba: lba, tuples: allOnes[:l.TuplesLen(size)], zeros: true})
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// makeRoom unmaps blocks on a disk that is too full to record that in the usual way,
// since nothing else would ever make room. It syncs at once, in place of the marks.
func (l *LUN) makeRoom(c change) error {
	if l.tuples == nil {
		return errors.Join(l.punch(&c), l.Sync())
	}
	stored := make([]byte, len(c.tuples))
	if err := l.pending.read(l.tuples, c.lba, stored); err != nil {
		return err
	}
	// The tuples of unmapped blocks fit any data, so where they can go first nothing needs an entry.
	if bytes.Equal(stored, c.tuples) {
		return l.punch(&c)
	}
	if !l.pending.any() && l.tuples.write(c.lba, c.tuples) == nil {
		if err := l.Sync(); err != nil {
			return err
		}
		return l.punch(&c)
	}
	if l.device != nil { // it has no attributes, and its blocks make no room for tuples
		return fmt.Errorf("%w: make room beside %s", unix.ENOSPC, l.tuples.file.Name())
	}
	l.unmapping.mu.Lock()
	defer l.unmapping.mu.Unlock()
	if l.pending.size.Load() >= maxPending/2 { // the next start must have room for them again
		return fmt.Errorf("%w: the discards so far have freed nothing; make room beside %s", unix.ENOSPC, l.path)
	}
	if err := l.noteUnmapping(extent{c.lba, c.end}); err != nil {
		return err
	}
	err := l.punch(&c)
	if unstored := l.storeWithoutEntry(c.lba, c.tuples); !noSpace(unstored) {
		err = errors.Join(err, unstored)
	}
	return errors.Join(err, l.Sync())
}
