package store

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/target/vfs"
	"github.com/iserctl/iserctl/pi"
)

// openDevice claims a block device, and names its side files after what it is.
func openDevice(path string, o Options) (vfs.File, site, error) {
	f, d, err := o.FS.OpenDevice(path, o.ReadOnly)
	switch {
	case errors.Is(err, unix.EBUSY):
		return nil, site{}, exit.With(exit.Busy, err)
	case errors.Is(err, unix.EROFS):
		return nil, site{}, badOption("%s is a read-only device; serve it with --read-only", path)
	case err != nil:
		return nil, site{}, err
	case o.StateDir == "":
		f.Close()
		return nil, site{}, badOption("%s is a block device, so its tuples and its identity need a folder; "+
			"give --state-dir DIR, on storage that lasts", path)
	}
	key := d.ID
	if key == "" {
		name, _ := filepath.Abs(path)
		key = "name " + name
		o.Warnf("%s has no serial number or UUID, so its side files follow this name; "+
			"always use the same one, and if you can, one that lasts, as in /dev/disk/by-path", path)
	}
	return f, site{imagePath: path, base: stateBase(o.StateDir, key, key), device: &d}, nil
}

// lockMeta stands in for the lock of the tuples, on a device that has none. Another
// path to the same disk is another device to the kernel, but has the same side files.
func (l *LUN) lockMeta() error {
	if l.device == nil {
		return nil
	}
	f, err := l.fs.Open(l.base+metaSuffix, os.O_RDWR)
	if l.readOnly && (errors.Is(err, unix.EROFS) || errors.Is(err, fs.ErrPermission)) {
		return nil // nor can it change any other side file
	}
	if err == nil {
		err = lockFile(f)
	}
	if err == nil {
		l.meta = f
	}
	return err
}

func (l *LUN) unlockMeta() (err error) {
	if l.meta != nil {
		err, l.meta = l.meta.Close(), nil
	}
	return err
}

// settleDeviceSize is settleSize for a device, which we can neither make nor enlarge.
func (p *plan) settleDeviceSize(o Options) error {
	switch p.size = p.imageSize; {
	case p.size == 0:
		return badOption("the device %s is empty; attach its medium or its file first", p.imagePath)
	case o.Size != 0 && o.Size != p.size:
		return badOption("the device %s has %d bytes, not %d; leave out --size", p.imagePath, p.size, o.Size)
	}
	return nil
}

// findDeviceGrowth is the end of findGrowth for a device whose tuples cover so many
// blocks. Its new blocks hold whatever was there before, so only the size that it
// last had tells growth from lost tuples.
func (p *plan) findDeviceGrowth(held uint64) error {
	switch last := uint64(p.lastSize / int64(p.blockSize)); {
	case held > p.blocks():
		return fmt.Errorf("%s has %d bytes, but its tuples are of %d, and a LUN never shrinks; restore its size, or %s",
			p.imagePath, p.size, held*uint64(p.blockSize), p.adoptAgain())
	case held == 0 || held < min(last, p.ready):
		return p.shortError()
	}
	p.ready = min(p.ready, held)
	return nil
}

func (s site) adoptAgain() string {
	return fmt.Sprintf("remove %s.* to adopt it again under a new identity", s.base)
}

// A device is compared with its tuples in up to so many places, of so many blocks each.
const (
	samples      = 32
	sampleBlocks = 64
	// sampleSearch is how far to look for a protected block at each place, in bytes of tuples.
	sampleSearch = 256 << 10
	// convincing is how many places must differ before a device with the right ID is refused.
	convincing = 8
)

// checkDevice makes sure, before recovery changes any tuple, that the tuples are this
// device's. A name can pass to another disk, and cheap ones share serial numbers.
func (l *LUN) checkDevice(marked []extent, entries []intentEntry, warnf func(string, ...any)) error {
	var alike, unlike, torn int
	buf, stride := make([]byte, sampleSearch), max(l.Blocks()/samples, sampleBlocks)
	for lba := uint64(0); lba < l.Blocks(); lba += stride {
		e := l.findProtected(extent{lba, min(lba+stride, l.Blocks())}, buf)
		switch proof, failure := l.compare(e, buf); {
		case proof:
			alike++
		case !failure, !l.lastRun.cacheLost && slices.ContainsFunc(entries, func(r intentEntry) bool { return r.extent().overlaps(e) }):
		case slices.ContainsFunc(marked, e.overlaps):
			torn++
		default:
			unlike++
		}
	}
	// A loop device's ID is only a path, at which there may be another file by now.
	switch doubtful := l.device.ID == "" || l.lastRun.replaced; {
	case alike == 0 && unlike >= convincing, doubtful && (unlike > alike || alike == 0 && torn > 0):
		return fmt.Errorf("%s does not match the tuples in %s%s, so it is another device or was overwritten; "+
			"name the right device, or if this one's data is right, %s", l.path, l.base, tuplesSuffix, l.adoptAgain())
	case unlike > alike:
		warnf("%s differs from its tuples in %d of %d places, where reads will fail; if another program has written it, "+
			"stop the target and %s", l.path, unlike, unlike+alike, l.adoptAgain())
	}
	return nil
}

// findProtected returns a few blocks from the first tuple in e that is not blank, or none.
func (l *LUN) findProtected(e extent, buf []byte) extent {
	if l.sparse {
		e.lba = min(holeEnd(l.tuples.file, pi.TupleLen, e.lba), e.end)
	}
	buf = buf[:min(int64(len(buf)), tupleOffset(e.end-e.lba))]
	if l.tuples.readFile(e.lba, buf) != nil {
		return extent{}
	}
	for lba := e.lba; len(buf) > 0; lba, buf = lba+1, buf[pi.TupleLen:] {
		if !bytes.Equal(buf[:pi.TupleLen], allOnes[:pi.TupleLen]) {
			return extent{lba, min(lba+sampleBlocks, e.end)}
		}
	}
	return extent{}
}

// compare reports whether a block of e matches its guard, and whether one does not.
// Zeros are on any device, and prove nothing.
func (l *LUN) compare(e extent, buf []byte) (proof, failure bool) {
	data, tuples := buf[:l.offset(e.end-e.lba)], make([]byte, tupleOffset(e.end-e.lba))
	if len(data) == 0 || l.read(e.lba, data, tuples) != nil {
		return false, false
	}
	p := pi.Params{Type: l.piType, BlockSize: l.blockSize, Check: pi.FieldGuard}
	for ; len(data) > 0; data, tuples = data[l.blockSize:], tuples[pi.TupleLen:] {
		r := pi.Verify(p, data[:l.blockSize], tuples)
		proof = proof || r.Verified > 0 && pi.DecodeTuple(tuples).Guard != 0
		failure = failure || !r.OK()
	}
	return proof, failure
}
