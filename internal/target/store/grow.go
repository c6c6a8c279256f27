package store

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"strconv"
	"strings"

	"github.com/iserctl/iserctl/internal/target/vfs"
	"github.com/iserctl/iserctl/pi"
)

// Grow takes up the blocks that another program has added to the image, and
// reports whether there were any. I/O goes on meanwhile. After an error the LUN
// is as it was. One goroutine at a time may call it.
func (l *LUN) Grow() (grew bool, err error) {
	size, err := l.image.SizeByName()
	if errors.Is(err, vfs.ErrMoved) {
		return false, fmt.Errorf("%s: %w while it was served; put it back, or restart the target", l.path, err)
	} else if err != nil {
		return false, fileError("stat", l.image, err)
	}
	old := l.Blocks()
	blocks := uint64(size / int64(l.blockSize))
	switch {
	case blocks < old:
		return false, fmt.Errorf("%s has shrunk from %d to %d bytes, and a LUN never shrinks; restore it",
			l.path, l.offset(old), size)
	case size != l.offset(blocks) && l.device == nil:
		return false, partialBlockError(l.path, size, l.blockSize)
	case blocks == old:
		return false, nil
	}
	if err := l.extend(old, blocks); err != nil {
		return false, err
	}
	if err := l.resize(blocks); err != nil {
		return false, err
	}
	if l.started.Load() {
		_ = l.saveServing(l.writesFiles(), l.lostWrites) // the stop records the size too
	}
	if l.pass != nil {
		l.pass.wake()
	}
	return true, nil
}

func (l *LUN) resize(blocks uint64) error {
	if l.tuples != nil {
		held, _ := l.ranges.lock(request{end: math.MaxUint64, write: true, wait: true})
		defer l.ranges.unlock(held)
		if err := l.tuples.resize(blocks); err != nil {
			return err
		}
	}
	l.blocks.Store(blocks)
	return nil
}

// extend durably gives the image so many blocks, and marks those from the LBA
// from on as never written. Meanwhile the growth file holds from, because after
// a power failure the length of the tuple file proves nothing about its bytes.
func (l *LUN) extend(from, blocks uint64) error {
	marker := l.base + growthSuffix
	if l.tuples != nil {
		// Tuples past the image's end are of blocks that were cut off, and have to show that loss.
		whole, err := l.wholeTuples()
		if err != nil {
			return err
		}
		from = max(from, whole)
		if err := l.tuples.checkGrowth(l.path, from, blocks); err != nil {
			return err
		}
		if err := publishBytes(l.fs, marker, fmt.Appendln(nil, from)); err != nil {
			return err
		}
		if err := l.tuples.extend(from, max(from, blocks)); err != nil {
			return err
		}
	}
	size, err := l.image.Size()
	if err == nil && size < l.offset(blocks) {
		err = l.image.Truncate(l.offset(blocks))
	}
	if err != nil {
		return fileError("extend", l.image, err)
	}
	// Any other sync could take a writeback error that a flush has to report.
	if err := l.Sync(); err != nil || l.tuples == nil {
		return err
	}
	if err := l.fs.Remove(marker); err != nil {
		return err
	}
	return l.fs.SyncDir(marker)
}

// wholeTuples returns how many tuples the file has, without those of a growth that did not finish.
func (l *LUN) wholeTuples() (uint64, error) {
	size, err := l.tuples.file.Size()
	if err != nil {
		return 0, fileError("stat", l.tuples.file, err)
	}
	from, err := readGrowth(l.fs, l.base+growthSuffix)
	if errors.Is(err, fs.ErrNotExist) {
		from, err = math.MaxUint64, nil
	}
	return min(uint64(size/pi.TupleLen), from), err
}

// readGrowth returns the number of blocks in a growth file.
func readGrowth(fsys vfs.FS, marker string) (uint64, error) {
	b, err := readHead(fsys, marker, 64)
	if err != nil {
		return 0, err
	}
	from, err := strconv.ParseUint(strings.TrimSpace(string(b)), 10, 64)
	if err != nil || from == 0 {
		return 0, fmt.Errorf("%s is damaged; put the LUN's number of blocks before it grew there, or remove it", marker)
	}
	return from, nil
}

func (t *tupleFile) checkGrowth(image string, from, blocks uint64) error {
	size, err := t.file.Size()
	switch {
	case err != nil:
		return fileError("stat", t.file, err)
	case size < tupleOffset(from):
		return fileError("extend", t.file, errTruncated)
	case t.sparse:
		return nil
	}
	return checkRoom(t.file, image, tupleOffset(blocks)-size)
}

func (t *tupleFile) extend(from, blocks uint64) error {
	if err := t.file.Truncate(tupleOffset(from)); err != nil {
		return fileError("truncate", t.file, err)
	}
	if err := fillTuples(t.file, tupleOffset(from), tupleOffset(blocks), t.sparse); err != nil {
		return errors.Join(err, t.file.Truncate(tupleOffset(from)))
	}
	return nil
}

// findGrowth sets how many blocks of an existing LUN are ready to serve.
func (p *plan) findGrowth() error {
	p.ready = uint64(p.imageSize / int64(p.blockSize))
	if p.piType == pi.None {
		return nil
	}
	marker, held := p.base+growthSuffix, uint64(p.tuplesSize/pi.TupleLen)
	if p.growthLen != absent {
		from, err := readGrowth(p.fs, marker)
		if err != nil {
			return err
		}
		p.ready = min(p.ready, from)
	}
	if p.device != nil {
		return p.findDeviceGrowth(held)
	}
	if held >= p.ready {
		return nil
	}
	// Blocks with data and no tuples have lost them, which must not pass for growth.
	if empty, err := zerosFrom(p.fs, p.imagePath, int64(held)*int64(p.blockSize)); err != nil {
		return err
	} else if !empty || held == 0 {
		return p.shortError()
	}
	p.ready = held
	return nil
}

func (p *plan) shortError() error {
	return fmt.Errorf("%s%s is short: it has %d bytes and %s needs %d; restore it, or to serve the other blocks "+
		"unchecked, %s", p.base, tuplesSuffix, p.tuplesSize, p.imagePath, tupleOffset(p.ready), p.padding())
}

func (p *plan) padding() string {
	if p.sparse {
		return fmt.Sprintf("pad it with truncate -s %d", tupleOffset(p.ready))
	}
	return fmt.Sprintf("append %d bytes of 0xFF", tupleOffset(p.ready)-p.tuplesSize)
}
