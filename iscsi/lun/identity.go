package lun

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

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

// vouchesAlone reports whether the designator of f shows which volume it is, whatever the serial number.
func (f *findings) vouchesAlone() bool {
	return stockid.SerialMayDiffer(f.inquiry.Vendor, f.id.Identity)
}

// expected returns the Info that the LUN must fit if it is found as f through p. A path that
// has matched must show a serial number that some path has matched with.
func (d *Disk) expected(p *path, f *findings) Info {
	info := d.Info()
	d.mu.Lock()
	defer d.mu.Unlock()
	switch seen := func(p *path) bool { return p.matched && p.serial == f.serial }; {
	case slices.ContainsFunc(d.paths, seen), !p.matched && f.vouchesAlone():
		info.Serial = f.serial
	case p.matched:
		info.Serial = p.serial
	}
	return info
}

// recognize returns an error unless f, found through p, is the Disk's volume.
func (d *Disk) recognize(p *path, f *findings) error {
	info := d.expected(p, f)
	return same(&info, f)
}

// reprobe returns an error unless l still leads to the Disk's volume.
func (d *Disk) reprobe(ctx context.Context, l *link, u unit) error {
	var f findings
	if err := f.probe(ctx, u, l.path.route.LUN); err != nil {
		return err
	}
	return d.recognize(l.path, &f)
}

// mayBeVolume is recognize for a LUN that has told only its identity. Before the first link, any will do.
func (d *Disk) mayBeVolume(p *path, f *findings) error {
	info := d.expected(p, f)
	if was := d.cfg.Resume; info.BlockSize == 0 && was != nil {
		info = d.resumed(f)
	} else if info.BlockSize == 0 {
		return nil
	}
	return identity{info.Identity, info.Serial}.check(f.identity())
}

// resumed is expected for Config.Resume, which has the serial number of only one path.
func (d *Disk) resumed(f *findings) Info {
	was := *d.cfg.Resume
	if len(d.paths) > 1 && f.vouchesAlone() {
		was.Serial = f.serial
	}
	return was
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
// Disk's size is. A path that has failed, or has another serial number, gets no benefit of the doubt.
func (d *Disk) matchPath(p *path, f *findings, current bool) error {
	info := d.expected(p, f)
	d.mu.Lock()
	defer d.mu.Unlock()
	if p.matched {
		return nil
	}
	err := alike(&info, f, !current && !p.mismatched && f.serial == d.info.Serial)
	p.matched, p.mismatched, p.serial = err == nil, err != nil, f.serial
	return err
}

func (d *Disk) hasMatched(p *path) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return p.matched
}
