package lun

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/iserctl/iserctl/internal/wire/stockid"
	"github.com/iserctl/iserctl/pi"
)

// ErrDifferentLUN means that the LUN's number no longer leads to the volume that
// was opened, or that the volume was shrunk or formatted again.
var ErrDifferentLUN = errors.New("this is not the volume that was attached")

// identity is what tells one volume from another.
type identity struct{ designator, serial string }

func (f *findings) identity() identity { return identity{f.id.Identity, f.serial} }

func (f *findings) size() int64 { return int64(f.capacity.Blocks) * int64(f.capacity.BlockSize) }

func (i identity) String() string {
	return fmt.Sprintf("%s with serial number %q", cmp.Or(i.designator, "unnamed"), i.serial)
}

func (i identity) check(found identity) error {
	if found != i {
		return fmt.Errorf("%w: it is %v, not %v", ErrDifferentLUN, found, i)
	}
	return nil
}

// same returns an error unless f is the volume that was.
func same(was *Info, f *findings) error {
	if err := (identity{was.Identity, was.Serial}).check(f.identity()); err != nil {
		return err
	}
	switch {
	case f.capacity.BlockSize != was.BlockSize:
		return fmt.Errorf("%w: its blocks have %d bytes, not %d", ErrDifferentLUN, f.capacity.BlockSize, was.BlockSize)
	case f.size() < was.Size:
		return fmt.Errorf("%w: it has %d bytes, not %d", ErrDifferentLUN, f.size(), was.Size)
	case was.PIType != pi.None && f.formattedPI() != was.PIType:
		return fmt.Errorf("%w: its PI type is %d, not %d", ErrDifferentLUN, f.formattedPI(), was.PIType)
	}
	return nil
}

// recognize returns an error unless f is the Disk's volume.
func (d *Disk) recognize(f *findings) error {
	info := d.Info()
	return same(&info, f)
}

// alike returns an error unless f, found on a path for the first time, is in all things
// the volume that the other paths have. If those cannot be asked, it may have grown,
// unless its identity is one that a target gives every installation.
func alike(known *Info, f *findings, mayHaveGrown bool) error {
	switch err := same(known, f); {
	case err != nil:
		return err
	case f.size() != known.Size && (!mayHaveGrown || stockid.Of(f.inquiry.Vendor, f.id.Identity, f.serial) != nil):
		return fmt.Errorf("%w: it has %d bytes, not %d", ErrDifferentLUN, f.size(), known.Size)
	case f.formattedPI() != known.FormattedPI:
		return fmt.Errorf("%w: its PI type is %d, not %d", ErrDifferentLUN, f.formattedPI(), known.FormattedPI)
	}
	return nil
}

// matchPath holds a path to alike until it has passed once. current says that the
// Disk's size is. A path that has failed gets no benefit of the doubt.
func (d *Disk) matchPath(p *path, f *findings, current bool) error {
	info := d.Info()
	d.mu.Lock()
	defer d.mu.Unlock()
	if p.matched {
		return nil
	}
	err := alike(&info, f, !current && !p.mismatched)
	p.matched, p.mismatched = err == nil, err != nil
	return err
}

func (d *Disk) hasMatched(p *path) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return p.matched
}
