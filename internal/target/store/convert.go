package store

import (
	"errors"

	"github.com/iserctl/iserctl/internal/target/vfs"
)

// convert gives a LUN without PI blank tuples and the type that p asks for. The new
// meta file is the step that counts: until then, the LUN ignores the tuples.
//
// It first serves and stops the LUN as it is, because a new meta file beside an
// unclean stop would pass for a snapshot.
func (l *LUN) convert(p plan, o Options) error {
	defer func() { _ = l.unlockMeta() }() // nothing was written through it
	err := l.load(p, o)
	if err == nil {
		err = l.stop()
	}
	if err := errors.Join(err, l.serving.close()); err != nil {
		return err
	}
	for _, suffix := range []string{tuplesSuffix, intentSuffix, dirtySuffix, growthSuffix, protectingSuffix} {
		if err := remove(l.fs, l.base+suffix); err != nil { // no write has kept them up to date
			return err
		}
	}
	tuplesSize := tupleOffset(l.Blocks())
	sparse := tuplesSize > maxDenseTuples
	if err := l.publishTuples(tuplesSize, sparse); err != nil {
		return err
	}
	meta, err := format{l.blockSize, p.convertTo, l.id, sparse}.encode()
	if err == nil {
		err = publishBytes(l.fs, l.base+metaSuffix, meta)
	}
	if err == nil {
		o.Logf("converted %s from PI type 0 to type %d, with the same identity", l.path, p.convertTo)
	}
	return err
}

// publishTuples makes a file of blank tuples.
func (l *LUN) publishTuples(size int64, sparse bool) error {
	// The map of an earlier file would give tuples to blocks that are no longer zeros.
	if n, _ := fileSize(l.fs, l.base+zeroedSuffix); n != absent {
		if err := errors.Join(l.fs.Remove(l.base+zeroedSuffix), l.fs.SyncDir(l.base)); err != nil {
			return err
		}
	}
	return publish(l.fs, l.base+tuplesSuffix, func(f vfs.File) error {
		if !sparse {
			if err := checkRoom(f, l.path, size); err != nil {
				return err
			}
		}
		return fillTuples(f, 0, size, sparse)
	})
}
