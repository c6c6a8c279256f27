package lun

import (
	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/pi"
)

// maxSegments holds the largest request in pages of 4 KiB twice over. It bounds the
// lists that commands keep.
const maxSegments = 2 * block.MaxPayload / 4096

// check returns why r must not be sent, if anything is wrong with it. It takes no lock.
func (d *Disk) check(r *block.Request) error {
	g, size := &d.geometry, d.size.Load()
	switch {
	case hasTuples(r) && !hasData(r.Op):
		return invalid("operation %d carries no tuples", r.Op)
	case r.Op == block.OpFlush:
		return nil
	case !onlyLooks(r.Op) && g.ReadOnly:
		return block.ErrReadOnly
	case r.Op > block.OpExtents, r.Op == block.OpTrim && !g.Trim:
		return invalid("the disk does not have operation %d", r.Op)
	case r.Off < 0 || r.Size <= 0 || r.Size > size-r.Off || (r.Off|r.Size)&int64(g.BlockSize-1) != 0:
		return invalid("%d bytes at offset %d are not whole blocks of %d inside a disk of %d", r.Size, r.Off, g.BlockSize, size)
	case r.Op == block.OpExtents && len(r.Extents) == 0:
		return invalid("a request for extents has no room for one")
	case !hasData(r.Op):
		return nil
	}
	if err := checkData(r); err != nil {
		return err
	}
	return d.checkTuples(r)
}

func hasData(op block.Op) bool { return op == block.OpRead || op == block.OpWrite }

// onlyLooks reports whether op leaves the LUN and its cache as they are.
func onlyLooks(op block.Op) bool { return op == block.OpRead || op == block.OpExtents }

func isScattered(r *block.Request) bool { return len(r.Data.Segments) > 0 }

func hasTuples(r *block.Request) bool { return len(r.PI.Tuples.Segments) > 0 }

func checkData(r *block.Request) error {
	switch {
	case isScattered(r) && len(r.Buf) > 0:
		return invalid("a request has both a buffer and a scatter list")
	case isScattered(r):
		return checkList(&r.Data, r.Size, "data")
	case r.Size != int64(len(r.Buf)):
		return invalid("a request for %d bytes has a buffer of %d", r.Size, len(r.Buf))
	}
	return nil
}

func checkList(l *block.List, need int64, of string) error {
	if len(l.Segments) > maxSegments {
		return invalid("the %s of a request lie in %d segments, and the most is %d", of, len(l.Segments), maxSegments)
	}
	var total int64
	for _, b := range l.Segments {
		total += int64(len(b))
	}
	if l.Offset < 0 || total-int64(l.Offset) < need {
		return invalid("a request needs %d bytes of %s from offset %d of a list that has %d", need, of, l.Offset, total)
	}
	return nil
}

func (d *Disk) checkTuples(r *block.Request) error {
	f, p := &d.format, &r.PI
	switch {
	case !hasTuples(r) && (p.AppTag != 0 || p.AppMask != 0 || p.Ignore != 0):
		return invalid("a request says how to check its tuples, but has none")
	case !hasTuples(r):
		return nil
	case p.AppTag != 0 && p.AppMask == 0:
		return invalid("a request has an AppTag, but no AppMask to say which of its bits to check")
	case p.Ignore&^(pi.FieldGuard|pi.FieldAppTag|pi.FieldRefTag) != 0:
		return invalid("a request ignores %#x, which is no field of a tuple", uint8(p.Ignore))
	case d.cfg.PI == PIOff:
		return invalid("a request has tuples, but PI is turned off, so %w", ErrNoPI)
	case f.piType == pi.None:
		return invalid("a request has tuples, but %w", ErrNoPI)
	}
	if err := checkList(&p.Tuples, r.Size/int64(f.blockSize)*pi.TupleLen, "tuples"); err != nil || r.Op == block.OpRead {
		return err
	}
	return f.verifyWrite(r)
}

// verifyWrite checks all of a write against the caller's tuples. The transport checks
// them again as it sends, but by then a part of the write may be on the medium.
func (f *format) verifyWrite(r *block.Request) error {
	data, tuples := cursor(r.Data), cursor(r.PI.Tuples)
	if !isScattered(r) {
		data = cursor{Segments: [][]byte{r.Buf}}
	}
	lba := uint64(r.Off) / uint64(f.blockSize)
	for left := int(r.Size) / f.blockSize; left > 0; {
		res, n := verifyNext(f.callerParams(lba, &r.PI), &data, &tuples, left)
		if !res.OK() {
			bad := mismatchAt(lba, res.First, true)
			bad.OnArrival = true
			return bad
		}
		lba, left = lba+uint64(n), left-n
	}
	return nil
}

// verifyNext checks as many blocks as lie in one piece, up to limit, and returns how
// many. If the next block or its tuple straddles segments, it checks a copy of that one.
func verifyNext(p pi.Params, data, tuples *cursor, limit int) (pi.Result, int) {
	if n := min(limit, len(data.run())/p.BlockSize, len(tuples.run())/pi.TupleLen); n > 0 {
		return pi.Verify(p, data.next(n*p.BlockSize), tuples.next(n*pi.TupleLen)), n
	}
	var joined [maxBlockSize]byte
	var tuple [pi.TupleLen]byte
	data.read(joined[:p.BlockSize])
	tuples.read(tuple[:])
	return pi.Verify(p, joined[:p.BlockSize], tuple[:]), 1
}

// mismatchAt describes a bad block in the run that starts at lba.
func mismatchAt(lba uint64, bad pi.Mismatch, write bool) *PIError {
	return &PIError{
		LBA: lba + uint64(bad.Block), Field: bad.Field,
		Expected: bad.Expected, Actual: bad.Actual, HasValues: true, Write: write,
	}
}
