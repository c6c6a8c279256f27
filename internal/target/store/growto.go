package store

import "errors"

// GrowTo is Grow for a LUN that is to have size bytes. It enlarges a file itself.
func (l *LUN) GrowTo(size int64) (grew bool, err error) {
	has, err := l.image.SizeByName()
	switch {
	case err != nil, has == size, has < l.offset(l.Blocks()):
		return l.Grow()
	case has > size, l.device != nil, l.readOnly:
		return false, badOption("%s has %d bytes, not %d; make --size agree with it, or leave that out", l.path, has, size)
	}
	if err := l.image.Truncate(size); err != nil {
		return false, fileError("extend", l.image, err)
	}
	if grew, err = l.Grow(); err != nil {
		err = errors.Join(err, fileError("truncate", l.image, l.image.Truncate(has)))
	}
	return grew, err
}
