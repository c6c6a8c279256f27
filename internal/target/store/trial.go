package store

import (
	"bytes"
	"errors"
)

// OpenOnTrial is Open for a caller that may change its mind before it serves the LUN.
// It then calls abandon instead of Close, which also takes back a creation or an adoption.
func OpenOnTrial(path string, o Options) (l *LUN, abandon func() error, err error) {
	l, takeBack, err := openLUN(path, o, true)
	if err != nil {
		return nil, nil, err
	}
	return l, func() error {
		if l.pass != nil {
			l.pass.stop()
		}
		return errors.Join(l.stop(), takeBack(), l.release())
	}, nil
}

// undoOf returns what takes back the creation or the adoption that p is about to be, if
// it is one. Both need the image's lock, or the files could be another target's.
func (l *LUN) undoOf(p plan, created bool) func() error {
	if p.metaLen != absent {
		return func() error { return nil }
	}
	var missing []string // removed in this order, they leave at each step what Open can take up
	for _, suffix := range []string{metaSuffix, protectingSuffix, servingSuffix, dirtySuffix, intentSuffix, tuplesSuffix} {
		if size, err := fileSize(l.fs, l.base+suffix); err == nil && size == absent {
			missing = append(missing, suffix)
		}
	}
	claimed := append([]byte(nil), l.claimed()...)
	return func() (err error) {
		for _, suffix := range missing {
			if err := l.removeIfThere(suffix); err != nil {
				return err
			}
		}
		if !bytes.Equal(l.claimed(), claimed) {
			err = fileError("restore an extended attribute of", l.image, l.image.SetAttr(stateAttr, claimed))
		}
		switch size, moved := l.image.SizeByName(); {
		case p.imageSize != 0, moved != nil, size != 0 && size != p.size: // what is in it is not ours
		case created:
			err = errors.Join(err, l.fs.Remove(l.imagePath))
		case size > 0: // or the next start would adopt a blank disk
			err = errors.Join(err, fileError("truncate", l.image, l.image.Truncate(0)))
		}
		return err
	}
}
