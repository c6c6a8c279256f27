package store

import (
	"errors"
	"io/fs"

	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/target/vfs"
	"github.com/iserctl/iserctl/pi"
)

// Preview is what Open would do.
type Preview struct {
	Creates bool // the image is missing or empty
	Alters  bool // an existing LUN grows or gets PI, which cannot be taken back
}

// Look finds most of what Open would refuse, and changes nothing. The Preview is
// good beside an error too, as far as it got.
func Look(path string, o Options) (Preview, error) {
	p, err := look(path, o)
	return Preview{
		Creates: p.fs != nil && p.device == nil && p.imageSize <= 0 && p.metaLen == absent,
		Alters:  p.metaLen != absent && (p.convertTo != pi.None || p.size > p.imageSize),
	}, err
}

func look(path string, o Options) (plan, error) {
	if o.FS == nil {
		o.FS = vfs.OS
	}
	o.Warnf = func(string, ...any) {} // Open will say it
	// When a writer closes a device, udev probes it again, and may hand it to LVM or md.
	reading := o
	reading.ReadOnly = true
	device, s, err := openDevice(path, reading)
	if err == nil {
		defer device.Close()
		size, err := device.Size()
		if err != nil {
			return plan{}, fileError("stat", device, err)
		}
		return makePlan(s, size, o)
	} else if !errors.Is(err, vfs.ErrNotDevice) {
		return plan{}, err
	}
	resolved, err := o.FS.Resolve(path)
	if err != nil {
		return plan{}, badOption("follow the link %s: %w", path, err)
	}
	if s, err = locateFile(resolved, o); err != nil {
		return plan{}, err
	}
	size, err := fileSize(o.FS, s.imagePath)
	if err != nil {
		return plan{}, err
	}
	return makePlan(s, size, o)
}

// OpenOnTrial is Open for a caller that may change its mind before it serves the LUN.
// It then calls abandon instead of Close, which also takes back a creation or an adoption.
func OpenOnTrial(path string, o Options) (l *LUN, abandon func() error, err error) {
	p, err := look(path, o)
	if err != nil {
		return nil, nil, err
	}
	made := p.wouldMake()
	removeMade := func() (err error) {
		for _, name := range made {
			if failed := p.fs.Remove(name); !errors.Is(failed, fs.ErrNotExist) {
				err = errors.Join(err, failed)
			}
		}
		return err
	}
	if l, err = Open(path, o); err != nil {
		if exit.CodeOf(err) != exit.Busy { // or they are another target's
			_ = removeMade() // err says more
		}
		return nil, nil, err
	}
	return l, func() error {
		if made != nil && !l.beside() && l.device == nil {
			_ = l.image.SetAttr(stateAttr, nil) // it may have none
		}
		return errors.Join(l.Close(), removeMade())
	}, nil
}

// wouldMake lists the files that a new or adopted LUN lacks so far. Removed in this
// order, they leave at each step what Open can take up.
func (p *plan) wouldMake() (names []string) {
	if p.metaLen != absent {
		return nil
	}
	for _, suffix := range []string{metaSuffix, protectingSuffix, servingSuffix, dirtySuffix, intentSuffix, tuplesSuffix} {
		if size, err := fileSize(p.fs, p.base+suffix); err == nil && size == absent {
			names = append(names, p.base+suffix)
		}
	}
	if p.imageSize == absent {
		names = append(names, p.imagePath)
	}
	return names
}
