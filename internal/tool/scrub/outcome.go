package scrub

import (
	"fmt"
	"io"

	"github.com/iserctl/iserctl/internal/base/printable"
)

// Outcome is what a repair made of a bad block. Scripts rely on the values.
type Outcome string

// The outcomes. After all but the first two, the block is still bad.
const (
	Mended         Outcome = "mended"
	Rewritten      Outcome = "rewritten"
	NoTuple        Outcome = "no_tuple"
	WrongRefTag    Outcome = "wrong_ref_tag"
	ZeroTuple      Outcome = "zero_tuple"
	CopyDiffers    Outcome = "copy_differs"
	CopySame       Outcome = "copy_same"
	CopyUnreadable Outcome = "copy_unreadable"
	CopyTooShort   Outcome = "copy_too_short"
	StillBad       Outcome = "still_bad"
	Stopped        Outcome = "stopped"
)

var outcomeWords = map[Outcome]string{
	Mended:         "mended",
	Rewritten:      "written by someone else meanwhile, and no longer bad",
	NoTuple:        "not mended: without the tuple, nothing can vouch for the copy",
	WrongRefTag:    "not mended: the tuple is damaged or another block's, so it cannot vouch for the copy",
	ZeroTuple:      "not mended: the copy is zeros and so is the tuple, which may be what is damaged",
	CopyDiffers:    "not mended: the copy does not match the guard, so it is stale or damaged",
	CopySame:       "not mended: the copy has the same bytes, so the guard is damaged or both are",
	CopyUnreadable: "not mended: the copy cannot be read there",
	CopyTooShort:   "not mended: the copy ends before it",
	StillBad:       "not mended: the block changes between reads, or does not keep what is written",
	Stopped:        "perhaps not mended: the repair was stopped",
}

// RepairTotals is a repair's part of the Summary.
type RepairTotals struct {
	Mended    uint64 `json:"blocks_mended"`
	Rewritten uint64 `json:"blocks_rewritten"`
	// Doubtful has the LBAs of blocks amid the damage that pass their check and may be wrong all the same.
	Doubtful []uint64 `json:"doubtful_lbas,omitempty"`
	// Saved is the file that has the replaced bytes, if there are any.
	Saved string `json:"saved,omitempty"`
}

func (t *RepairTotals) print(w io.Writer, bad, left uint64) {
	fmt.Fprintf(w, "mended %d of %d bad blocks, and left %d bad\n", t.Mended, bad, left)
	if t.Rewritten > 0 {
		fmt.Fprintf(w, "%d were written by someone else meanwhile\n", t.Rewritten)
	}
	for _, lba := range t.Doubtful {
		fmt.Fprintf(w, "warning: LBA %d lies between bad blocks and differs from the copy, but the guard fits both; it may be damaged too\n", lba)
	}
	if t.Saved != "" {
		fmt.Fprintln(w, "the replaced bytes are in", printable.Line(t.Saved))
	}
}
