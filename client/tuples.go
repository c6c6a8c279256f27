package client

import (
	"context"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/iscsi/lun"
	"github.com/iserctl/iserctl/pi"
)

// Checks says what the caller's tuples are checked for. The zero value checks the
// guard and, for PI types 1 and 2, that the reference tag is the low 32 bits of the LBA.
// A block that was never written passes every check.
type Checks struct {
	// The application tag must match AppTag in the bits of AppMask, which it needs.
	AppTag, AppMask uint16
	// Ignore names the fields that neither end checks.
	Ignore pi.Field
}

// PIParams returns what [pi.Generate] needs to make the tuples of the blocks from
// byte off on. Its Type is pi.None if the Disk uses no PI.
func (d *Disk) PIParams(off int64) pi.Params { return d.lun.Params(uint64(off / d.blockSize)) }

// ReadWithTuples reads whole blocks into data, and their tuples, as they are stored,
// into tuples: [pi.TupleLen] bytes for each block. Without PI it fails with [lun.ErrNoPI].
func (d *Disk) ReadWithTuples(ctx context.Context, data, tuples []byte, off int64, checks Checks) error {
	if err := d.enter(ctx); err != nil {
		return err
	}
	defer d.calls.Done()
	return d.withTuples(ctx, block.OpRead, data, tuples, off, checks)
}

// WriteWithTuples writes whole blocks with the caller's tuples, which are checked
// and then sent unchanged. A block that fails a check is never stored, but after
// any error others may have been. Without PI it fails with [lun.ErrNoPI].
func (d *Disk) WriteWithTuples(ctx context.Context, data, tuples []byte, off int64, checks Checks) error {
	if err := d.enterToChange(ctx); err != nil {
		return err
	}
	defer d.calls.Done()
	return d.withTuples(ctx, block.OpWrite, data, tuples, off, checks)
}

func (d *Disk) withTuples(ctx context.Context, op block.Op, data, tuples []byte, off int64, checks Checks) error {
	size := int64(len(data))
	switch {
	case d.lun.Geometry().PIType == pi.None:
		return lun.ErrNoPI
	case !d.aligned(off, size):
		return invalid("%d bytes at offset %d are not whole blocks of %d", size, off, d.blockSize)
	case len(tuples) != d.tuplesLen(size):
		return invalid("%d bytes of data need %d of tuples, not %d", size, d.tuplesLen(size), len(tuples))
	}
	if err := d.checkRange(off, size); err != nil {
		return err
	}
	_, err := d.inSteps(ctx, op, data, off, func(s *step, ctx context.Context, part []byte, at int64) error {
		return s.withTuples(ctx, op, part, tuples[d.tuplesLen(at-off):][:d.tuplesLen(int64(len(part)))], checks)
	})
	return err
}

func (d *Disk) tuplesLen(size int64) int { return int(size / d.blockSize * pi.TupleLen) }

func (s *step) withTuples(ctx context.Context, op block.Op, data, tuples []byte, checks Checks) error {
	lent := buffer{data, tuples}
	if s.buf != nil {
		if lent = *s.buf; op == block.OpWrite {
			copy(lent.data, data)
			copy(lent.tuples, tuples)
		}
	}
	r := s.whole(op, lent.data)
	r.PI = block.Protection{Tuples: s.list(lent.tuples), AppTag: checks.AppTag, AppMask: checks.AppMask, Ignore: checks.Ignore}
	err := s.do(ctx, r)
	if err == nil && s.buf != nil && op == block.OpRead {
		copy(data, lent.data)
		copy(tuples, lent.tuples)
	}
	return err
}

// list returns tuples as the List of the step's next request.
func (s *step) list(tuples []byte) block.List {
	s.segments[0] = tuples
	return block.List{Segments: s.segments[:]}
}
