package scrub

import (
	"context"
	"time"

	"github.com/iserctl/iserctl/pi"
)

// Verdict is the state of one block.
type Verdict string

// The verdicts.
const (
	Good        Verdict = "good"
	Unprotected Verdict = "unprotected" // the tuple turns the checks off
	Bad         Verdict = "bad"
	Unreadable  Verdict = "unreadable"
)

// Block is what was found at one LBA.
type Block struct {
	LBA     uint64
	Verdict Verdict
	Tuple   pi.Tuple // as stored, unless Unreadable
	// For Bad, the first field that is wrong, what it should hold and what it holds.
	Field            pi.Field
	Expected, Actual uint32
	Err              error   // for Unreadable
	Repair           Outcome // empty unless one was tried
}

// judge checks one block, which p describes.
func judge(p pi.Params, lba uint64, data, tuple []byte) Block {
	b := Block{LBA: lba, Verdict: Good, Tuple: pi.DecodeTuple(tuple)}
	switch result := pi.Verify(p, data, tuple); {
	case !result.OK():
		b.Verdict, b.Field, b.Expected, b.Actual = Bad, result.First.Field, result.First.Expected, result.First.Actual
	case result.Escaped > 0:
		b.Verdict = Unprotected
	}
	return b
}

// Examine judges one block as a scrub would, and returns its bytes unless it is Unreadable.
func Examine(ctx context.Context, d Disk, lba uint64) (b Block, data []byte, err error) {
	p := newPiece(d, &pacer{}, 1)
	if p.Range, err = (Range{lba, 1}).Within(d.Info()); err != nil {
		return b, nil, err
	}
	if err := p.check(ctx, time.Time{}); err != nil {
		return b, nil, err
	}
	if b = p.judge(lba); b.Verdict == Unreadable {
		return b, nil, nil
	}
	return b, p.data, nil
}
