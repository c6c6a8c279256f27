package repair

import (
	"bytes"
	"context"

	"github.com/iserctl/iserctl/internal/attach/mend"
	"github.com/iserctl/iserctl/internal/tool/scrub"
	"github.com/iserctl/iserctl/pi"
)

// maxDoubtful bounds the list of such blocks. It suffices for 32 GiB of damage.
const maxDoubtful = 1024

// findDoubtful lists each block that passes its check between two bad ones, though its tuple fits
// other bytes in the copy too. One in 65,536 damaged blocks passes by chance, and this is how that
// looks. But so does a stale copy that matches by chance, so the block is left alone.
func (r *Repair) findDoubtful(ctx context.Context, bad []scrub.Block) error {
	size := r.Disk.Info().BlockSize
	for _, b := range bad {
		lba := r.pastBad
		if r.pastBad = b.LBA + 1; lba == 0 || lba+1 != b.LBA || len(r.Totals.Doubtful) == maxDoubtful {
			continue
		}
		stored, tuple, err := mend.Read(ctx, r.Disk, lba, 1)
		if scrub.BlamesBlocks(err) {
			continue
		} else if err != nil {
			return scrub.Explain(err)
		}
		copied, faults, err := readCopy(r.Copy, int64(lba)*int64(size), size, 1)
		if err != nil {
			return err
		}
		if faults[0] == "" && !bytes.Equal(copied, stored) && pi.Verify(r.Disk.Params(lba), copied, tuple).Verified == 1 {
			r.Totals.Doubtful = append(r.Totals.Doubtful, lba)
		}
	}
	return nil
}
