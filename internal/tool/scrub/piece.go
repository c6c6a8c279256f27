package scrub

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/internal/attach/reservation"
	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/scsi"
	"github.com/iserctl/iserctl/pi"
)

// rereadPauses come before the further reads of a block that failed a check. A
// target need not update a block and its tuple in one step, so a read beside a
// write can get the new half of one with the old half of the other.
var rereadPauses = []time.Duration{2 * time.Millisecond, 20 * time.Millisecond}

// piece scans as many blocks as one command reads. One goroutine uses it at a time.
type piece struct {
	disk      Disk
	pace      *pacer
	blockSize int
	hasPI     bool

	Range                // that the buffers hold
	holes        []Range // inside it
	data, tuples []byte
	unreadable   []error // for each block, from its last read

	bad    []Block // in LBA order
	totals Totals

	exposed    []uint64     // the blocks that are allocated and unprotected
	anyExposed *atomic.Bool // some piece of the scrub has had one
}

func newPiece(d Disk, pace *pacer, blocks int) *piece {
	info := d.Info()
	size := info.BlockSize
	return &piece{
		disk: d, pace: pace, blockSize: size, hasPI: info.PIType != pi.None,
		data: make([]byte, blocks*size), tuples: make([]byte, blocks*pi.TupleLen), unreadable: make([]error, blocks),
	}
}

// scan waits until due, and sets bad and totals for the piece's blocks.
func (p *piece) scan(ctx context.Context, due time.Time) error {
	err := p.check(ctx, due)
	if err == nil {
		p.countHoles()
	}
	return err
}

// check is scan without regard to holes.
func (p *piece) check(ctx context.Context, due time.Time) error {
	lba, blocks := p.LBA, int(p.Blocks)
	p.bad, p.totals = p.bad[:0], Totals{Done: p.Blocks}
	failed, err := p.read(ctx, lba, blocks, due)
	if err != nil {
		return err
	}
	if !failed && p.hasPI {
		data, tuples := p.buffers(lba, blocks)
		if result := pi.Verify(p.disk.Params(lba), data, tuples); result.OK() {
			p.totals.Good, p.totals.Unprotected = uint64(result.Verified), uint64(result.Escaped)
			return nil
		}
	}
	for i := range uint64(blocks) {
		p.file(p.judge(lba + i))
	}
	for _, pause := range rereadPauses {
		if err := p.reread(ctx, pause); err != nil {
			return err
		}
	}
	p.totals.Bad = uint64(len(p.bad))
	return nil
}

// reread takes off the list of bad blocks those that pass now. It leaves out
// unreadable ones, since each try can cost a drive seconds.
func (p *piece) reread(ctx context.Context, pause time.Duration) error {
	suspects := p.bad
	p.bad = p.bad[:0] // filled no faster than suspects is used up
	earliest := time.Now().Add(pause)
	for len(suspects) > 0 {
		n := 0
		for n < len(suspects) && suspects[n].Verdict == Bad {
			n++
		}
		if n == 0 {
			p.bad, suspects = append(p.bad, suspects[0]), suspects[1:]
			continue
		}
		if err := sleepUntil(ctx, earliest); err != nil {
			return err
		}
		lba := suspects[0].LBA
		blocks := int(suspects[n-1].LBA-lba) + 1
		if _, err := p.read(ctx, lba, blocks, p.pace.reserve(blocks*p.blockSize)); err != nil {
			return err
		}
		for _, suspect := range suspects[:n] {
			if passed := p.file(p.judge(suspect.LBA)); passed {
				p.totals.Recovered++
			}
		}
		suspects = suspects[n:]
	}
	return nil
}

// file counts a block that passed, or lists one that did not.
func (p *piece) file(b Block) (passed bool) {
	switch b.Verdict {
	case Good:
		p.totals.Good++
	case Unprotected:
		p.totals.Unprotected++
	default:
		p.bad = append(p.bad, b)
		return false
	}
	return true
}

func (p *piece) judge(lba uint64) Block {
	if err := p.unreadable[lba-p.LBA]; err != nil {
		return Block{LBA: lba, Verdict: Unreadable, Err: err}
	}
	if !p.hasPI {
		return Block{LBA: lba, Verdict: Unprotected}
	}
	data, tuple := p.buffers(lba, 1)
	return judge(p.disk.Params(lba), lba, data, tuple)
}

// isUnprotected is judge for that one verdict, at less cost.
func (p *piece) isUnprotected(lba uint64) bool {
	if readable := p.unreadable[lba-p.LBA] == nil; !readable || !p.hasPI {
		return readable
	}
	data, tuple := p.buffers(lba, 1)
	params := p.disk.Params(lba)
	params.Check = pi.FieldRefTag
	return pi.Verify(params, data, tuple).Escaped > 0
}

func (p *piece) buffers(lba uint64, blocks int) (data, tuples []byte) {
	i := int(lba - p.LBA)
	return p.data[i*p.blockSize:][:blocks*p.blockSize], p.tuples[i*pi.TupleLen:][:blocks*pi.TupleLen]
}

// read waits until due and fills the buffers. It halves a read that fails until
// it has the blocks at fault, and reports whether there are any.
func (p *piece) read(ctx context.Context, lba uint64, blocks int, due time.Time) (failed bool, err error) {
	if err := sleepUntil(ctx, due); err != nil {
		return false, err
	}
	switch err := p.fill(ctx, lba, blocks); {
	case err == nil:
		clear(p.unreadable[lba-p.LBA:][:blocks])
		return false, nil
	case ctx.Err() != nil:
		return false, context.Cause(ctx)
	case !BlamesBlocks(err):
		return false, Explain(err)
	case blocks == 1:
		p.unreadable[lba-p.LBA] = err
		return true, nil
	}
	for _, half := range []struct{ skip, blocks int }{{0, blocks / 2}, {blocks / 2, blocks - blocks/2}} {
		halfFailed, err := p.read(ctx, lba+uint64(half.skip), half.blocks, p.pace.reserve(half.blocks*p.blockSize))
		if err != nil {
			return false, err
		}
		failed = failed || halfFailed
	}
	return failed, nil
}

func (p *piece) fill(ctx context.Context, lba uint64, blocks int) error {
	data, tuples := p.buffers(lba, blocks)
	if p.hasPI {
		return p.disk.ReadUnchecked(ctx, lba, data, tuples)
	}
	return block.Do(p.disk, block.Request{Op: block.OpRead, Off: int64(lba) * int64(p.blockSize), Size: int64(len(data)), Buf: data})
}

// BlamesBlocks reports whether other blocks may well be readable after err.
func BlamesBlocks(err error) bool {
	const storageFailed = 0x08 // the ASC with which LIO reports any error of its backing store
	sense, _ := errors.AsType[scsi.Sense](err)
	return errors.Is(err, block.ErrProtection) || sense.Key == scsi.KeyMediumError || sense.Key == scsi.KeyHardwareError ||
		sense.Code.PIField() != 0 || sense.Code.ASC() == storageFailed
}

// Explain gives the failure of a read that BlamesBlocks does not cover its exit code.
func Explain(err error) error {
	if reservation.IsConflict(err) {
		return exit.With(exit.Busy, fmt.Errorf("%w; scrub has a session of its own, which the reservation keeps from reading", err))
	}
	if answered := errors.As(err, new(scsi.Sense)) || errors.As(err, new(iscsi.StatusError)); !answered {
		return exit.With(exit.Transport, err)
	}
	return err
}
