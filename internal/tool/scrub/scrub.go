// Package scrub reads the blocks of a LUN with their tuples as they are stored,
// and finds those that fail their checks or cannot be read. It never writes.
package scrub

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/iscsi/lun"
	"github.com/iserctl/iserctl/pi"
)

// depth is how many reads are in flight: enough to hide a round trip, and few
// enough to leave the target to its other users.
const depth = 8

// Disk is the part of a *lun.Disk that a scrub needs.
type Disk interface {
	block.Queue
	Geometry() block.Geometry
	Info() lun.Info
	Params(lba uint64) pi.Params
	ReadUnchecked(ctx context.Context, lba uint64, data, tuples []byte) error
}

// Range is a run of blocks.
type Range struct{ LBA, Blocks uint64 }

func (r Range) end() uint64 { return r.LBA + r.Blocks }

// Within checks that r lies inside the LUN. A Range of no blocks reaches to its end.
func (r Range) Within(info lun.Info) (Range, error) {
	total := uint64(info.Size) / uint64(info.BlockSize)
	switch {
	case r.LBA >= total:
		return r, exit.Errorf(exit.BadArgument, "the LUN has no LBA %d; its last is %d", r.LBA, total-1)
	case r.Blocks > total-r.LBA:
		return r, exit.Errorf(exit.BadArgument, "the LUN has only %d blocks from LBA %d on, not %d", total-r.LBA, r.LBA, r.Blocks)
	case r.Blocks == 0:
		r.Blocks = total - r.LBA
	}
	return r, nil
}

// Totals counts the blocks that are done, which are the first ones of the Range.
type Totals struct {
	Done        uint64 `json:"blocks_done"`
	Good        uint64 `json:"blocks_good"`
	Unprotected uint64 `json:"blocks_unprotected"`
	Bad         uint64 `json:"blocks_bad"` // unreadable ones included
	// Recovered counts the blocks that failed a check and passed when read again.
	Recovered uint64 `json:"blocks_recovered"`
	// InHoles counts the blocks that are not allocated, whatever their verdict.
	InHoles uint64 `json:"blocks_in_holes"`
	// UnprotectedAllocated counts those of Unprotected that are in no hole.
	UnprotectedAllocated uint64 `json:"blocks_unprotected_allocated"`
}

func (t *Totals) add(more Totals) {
	t.Done += more.Done
	t.Good += more.Good
	t.Unprotected += more.Unprotected
	t.Bad += more.Bad
	t.Recovered += more.Recovered
	t.InHoles += more.InHoles
	t.UnprotectedAllocated += more.UnprotectedAllocated
}

// Options say how to read.
type Options struct {
	Rate      int64 // the most bytes in a second, or 0 for no limit
	ReadHoles bool  // do not take the target's word for what a hole holds
}

// Run scrubs r, which Range.Within has returned. Without PI, each block that can
// be read is Unprotected. It calls report, on the caller's goroutine and in LBA
// order, for each piece that is done; bad is valid only during the call.
//
// It stops early when ctx ends, report fails, or the LUN as a whole cannot be
// read. The Totals always cover exactly what was reported.
func Run(ctx context.Context, d Disk, r Range, o Options, report func(bad []Block, sofar Totals) error) (Totals, error) {
	var readers sync.WaitGroup
	defer readers.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	info, pace := d.Info(), &pacer{rate: o.Rate}
	step := max(pace.step(info.MaxTransfer)/info.BlockSize, 1)
	step = int(min(uint64(step), r.Blocks))
	pl := planner{holeMap: holeMap{disk: d, known: r.LBA, room: make([]block.Extent, extentsPerAnswer)}, next: r.LBA, end: r.end(), step: uint64(step)}
	if o.ReadHoles {
		pl.readUntil = pl.end
	}
	type lane struct {
		*piece
		done chan error
	}
	// Each piece is used again once it is reported, so memory stays the same
	// however many blocks there are, and however many of them are bad.
	busy := make(chan lane, depth)
	start := func(l lane) {
		if skipped, err := pl.plan(ctx, l.piece); skipped || err != nil {
			l.done <- err
		} else {
			due := pace.reserve(int(l.Blocks) * info.BlockSize)
			readers.Go(func() { l.done <- l.scan(ctx, due) })
		}
		busy <- l
	}
	var anyExposed atomic.Bool
	for len(busy) < depth && pl.next < pl.end {
		p := newPiece(d, pace, step)
		p.anyExposed = &anyExposed
		start(lane{p, make(chan error, 1)})
	}

	var totals Totals
	for len(busy) > 0 {
		l := <-busy
		if err := <-l.done; err != nil {
			return totals, err
		}
		totals.add(l.totals)
		if err := report(l.bad, totals); err != nil {
			return totals, err
		}
		if pl.next < pl.end {
			start(l)
		}
	}
	return totals, nil
}
