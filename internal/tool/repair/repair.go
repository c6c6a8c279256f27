// Package repair rewrites the bad blocks that a scrub finds, from a backup or a mirror.
// It trusts only the stored tuple: a copy that the tuple does not vouch for is never written.
package repair

import (
	"bytes"
	"context"
	"errors"

	"github.com/iserctl/iserctl/internal/attach/mend"
	"github.com/iserctl/iserctl/internal/tool/scrub"
	"github.com/iserctl/iserctl/pi"
)

// Disk is the scrub's own session, which only reads.
type Disk interface {
	scrub.Disk
	mend.Disk
}

// Writer takes a Patch to the LUN.
type Writer interface {
	Apply(context.Context, mend.Patch) (mend.Result, error)
}

// Repair mends the blocks of one LUN.
type Repair struct {
	Disk   Disk
	Copy   Copy
	Save   *Save
	Writer Writer

	Totals  scrub.RepairTotals
	pastBad uint64 // the LBA behind the last bad block, or 0
}

// pending is the outcome of a block until it gets another, and so stays only after an error.
const pending = scrub.Stopped

// patch is a Patch with the findings that it is for.
type patch struct {
	mend.Patch
	blocks []scrub.Block
}

// Mend tries to mend bad blocks, which are in LBA order, and sets their Repair.
// After an error that is scrub.Stopped for those that it did not finish.
func (r *Repair) Mend(ctx context.Context, bad []scrub.Block) error {
	for i := range bad {
		if bad[i].Repair = pending; bad[i].Verdict == scrub.Unreadable {
			bad[i].Repair = scrub.NoTuple
		}
	}
	defer r.count(bad)
	if err := r.findDoubtful(ctx, bad); err != nil {
		return err
	}
	var patches []patch
	for most := mend.MaxBytes / r.Disk.Info().BlockSize; len(bad) > 0; {
		n := 1
		for n < min(len(bad), most) && bad[n].LBA == bad[0].LBA+uint64(n) && bad[n].Verdict == bad[0].Verdict {
			n++
		}
		if bad[0].Verdict == scrub.Bad {
			more, err := r.match(ctx, bad[:n])
			if err != nil {
				return err
			}
			patches = append(patches, more...)
		}
		bad = bad[n:]
	}
	if err := r.Save.add(patches); err != nil {
		return err
	}
	for _, p := range patches {
		if err := r.apply(ctx, p); err != nil {
			return err
		}
	}
	return nil
}

func (r *Repair) count(bad []scrub.Block) {
	r.Totals.Saved = r.Save.Path()
	for _, b := range bad {
		switch b.Repair {
		case scrub.Mended:
			r.Totals.Mended++
		case scrub.Rewritten:
			r.Totals.Rewritten++
		}
	}
}

// match returns the patches for neighbouring bad blocks, and sets the Repair of those that get none.
func (r *Repair) match(ctx context.Context, bad []scrub.Block) (patches []patch, err error) {
	info := r.Disk.Info()
	size := info.BlockSize
	stored, tuples, err := mend.Read(ctx, r.Disk, bad[0].LBA, len(bad))
	if scrub.BlamesBlocks(err) {
		for i := range bad {
			bad[i].Repair = scrub.NoTuple
		}
		return nil, nil
	} else if err != nil {
		return nil, scrub.Explain(err)
	}
	copied, faults, err := readCopy(r.Copy, int64(bad[0].LBA)*int64(size), size, len(bad))
	if err != nil {
		return nil, err
	}
	for i, first := 0, 0; i <= len(bad); i++ {
		if i < len(bad) {
			bad[i].Repair = weigh(r.Disk.Params(bad[i].LBA), stored[i*size:][:size], tuples[i*pi.TupleLen:][:pi.TupleLen], copied[i*size:][:size], faults[i])
			if bad[i].Repair == pending {
				continue
			}
		}
		if first < i {
			patches = append(patches, patch{mend.Patch{
				Identity: info.Identity, Serial: info.Serial, LBA: bad[first].LBA,
				Bad: stored[first*size : i*size], Tuples: tuples[first*pi.TupleLen : i*pi.TupleLen], Good: copied[first*size : i*size],
			}, bad[first:i]})
		}
		first = i + 1
	}
	return patches, nil
}

// weigh returns why a block is not to get its copy, or pending if it is.
// fault is why there is no copy, if so.
func weigh(p pi.Params, stored, tuple, copied []byte, fault scrub.Outcome) scrub.Outcome {
	refTag := p
	refTag.Check &^= pi.FieldGuard
	switch {
	case pi.Verify(p, stored, tuple).OK():
		return scrub.Rewritten
	case !pi.Verify(refTag, stored, tuple).OK():
		return scrub.WrongRefTag
	case fault != "":
		return fault
	case bytes.Equal(copied, stored):
		return scrub.CopySame
	case !pi.Verify(p, copied, tuple).OK():
		return scrub.CopyDiffers
	case pi.DecodeTuple(tuple) == pi.Tuple{}:
		return scrub.ZeroTuple
	}
	return pending
}

// apply has p written, and believes only what the scrub's own session reads afterwards.
func (r *Repair) apply(ctx context.Context, p patch) error {
	result, err := r.Writer.Apply(ctx, p.Patch)
	if err != nil {
		return err
	}
	if len(result.Mended) != len(p.blocks) {
		return errors.New("the attachment's answer is about other blocks")
	}
	stillBad := make([]bool, len(p.blocks))
	_, err = scrub.Run(ctx, r.Disk, scrub.Range{LBA: p.LBA, Blocks: uint64(len(p.blocks))}, scrub.Options{ReadHoles: true},
		func(bad []scrub.Block, _ scrub.Totals) error {
			for _, b := range bad {
				stillBad[b.LBA-p.LBA] = true
			}
			return nil
		})
	if err != nil {
		return err
	}
	for i := range p.blocks {
		switch b := &p.blocks[i]; {
		case stillBad[i]:
			b.Repair = scrub.StillBad
		case result.Mended[i]:
			b.Repair = scrub.Mended
		default:
			b.Repair = scrub.Rewritten
		}
	}
	return nil
}
