// Package scrub reads the blocks of a LUN with their tuples as they are stored,
// and finds those that fail their checks or cannot be read. It never writes.
package scrub

import (
	"context"
	"sync"

	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/iscsi/lun"
	"github.com/iserctl/iserctl/pi"
)

// depth is how many reads are in flight: enough to hide a round trip, and few
// enough to leave the target to its other users.
const depth = 8

// Disk is the part of a *lun.Disk that a scrub needs. It must have PI in use.
type Disk interface {
	Info() lun.Info
	Params(lba uint64) pi.Params
	ReadUnchecked(ctx context.Context, lba uint64, data, tuples []byte) error
}

// Range is a run of blocks.
type Range struct{ LBA, Blocks uint64 }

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
}

func (t *Totals) add(more Totals) {
	t.Done += more.Done
	t.Good += more.Good
	t.Unprotected += more.Unprotected
	t.Bad += more.Bad
	t.Recovered += more.Recovered
}

// Run scrubs r, which Range.Within has returned, reading at most rate bytes a
// second unless that is 0. It calls report, on the caller's goroutine and in LBA
// order, for each piece that is done; bad is valid only during the call.
//
// It stops early when ctx ends, report fails, or the LUN as a whole cannot be
// read. The Totals always cover exactly what was reported.
func Run(ctx context.Context, d Disk, r Range, rate int64, report func(bad []Block, sofar Totals) error) (Totals, error) {
	var readers sync.WaitGroup
	defer readers.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	info, pace := d.Info(), &pacer{rate: rate}
	step := uint64(max(pace.step(info.MaxTransfer)/info.BlockSize, 1))
	type lane struct {
		*piece
		done chan error
	}
	// Each piece is used again once it is reported, so memory stays the same
	// however many blocks there are, and however many of them are bad.
	busy := make(chan lane, depth)
	next, end := r.LBA, r.LBA+r.Blocks
	start := func(l lane) {
		lba, blocks := next, min(step, end-next)
		next += blocks
		due := pace.reserve(int(blocks) * info.BlockSize)
		readers.Go(func() { l.done <- l.scan(ctx, lba, int(blocks), due) })
		busy <- l
	}
	for len(busy) < depth && next < end {
		start(lane{newPiece(d, pace, int(step)), make(chan error, 1)})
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
		if next < end {
			start(l)
		}
	}
	return totals, nil
}
