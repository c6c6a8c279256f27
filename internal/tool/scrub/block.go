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
	Err              error // for Unreadable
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

// Examine judges one block as a scrub would.
func Examine(ctx context.Context, d Disk, lba uint64) (Block, error) {
	if _, err := (Range{lba, 1}).Within(d.Info()); err != nil {
		return Block{}, err
	}
	p := newPiece(d, &pacer{}, 1)
	if err := p.scan(ctx, lba, 1, time.Time{}); err != nil {
		return Block{}, err
	}
	if len(p.bad) > 0 {
		return p.bad[0], nil
	}
	return p.judge(lba), nil
}
