package client

import (
	"context"
	"errors"
	"fmt"

	"github.com/iserctl/iserctl/block"
)

// maxErase is the most that one step discards or zeroes, and so the most that goes
// on after its call was cancelled.
const maxErase = 1 << 30

// Discard tells the target that size bytes at off are no longer needed, so that a
// thin LUN can free them. What they read as afterwards is up to the target. Blocks that
// lie only partly in the range stay as they are.
//
// On a LUN that cannot discard, the error is [errors.ErrUnsupported].
func (d *Disk) Discard(ctx context.Context, off, size int64) error {
	if err := d.enterToChange(ctx); err != nil {
		return err
	}
	defer d.calls.Done()
	if err := d.checkRange(off, size); err != nil {
		return err
	}
	if !d.lun.Geometry().Trim {
		return fmt.Errorf("%w: the LUN cannot discard blocks", errors.ErrUnsupported)
	}
	return d.erase(ctx, block.OpTrim, d.roundUp(off), d.roundDown(off+size))
}

// Zero makes size bytes at off read as zeros, at any alignment. Where it can, the
// target does that itself, and no zeros cross the network.
func (d *Disk) Zero(ctx context.Context, off, size int64) error {
	if err := d.enterToChange(ctx); err != nil {
		return err
	}
	defer d.calls.Done()
	if err := d.checkRange(off, size); err != nil {
		return err
	}
	end := off + size
	first := min(d.roundUp(off), end)
	last := max(d.roundDown(end), first)
	if _, err := d.write(ctx, make([]byte, first-off), off); err != nil {
		return err
	}
	if err := d.erase(ctx, block.OpWriteZeroes, first, last); err != nil {
		return err
	}
	_, err := d.write(ctx, make([]byte, end-last), last)
	return err
}

// erase runs op on the whole blocks from off to end.
func (d *Disk) erase(ctx context.Context, op block.Op, off, end int64) error {
	for off < end {
		size := min(end-off, maxErase-off%maxErase) // a cut elsewhere could split a unit that the target frees
		s, err := d.begin(ctx, op, off, size, false)
		if err != nil {
			return err
		}
		err = s.do(ctx, block.Request{Op: op, Off: off, Size: size})
		if s.finish(); err != nil {
			return err
		}
		off += size
	}
	return nil
}
