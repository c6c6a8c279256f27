package lun

import (
	"errors"
	"sync/atomic"

	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/scsi"
	"github.com/iserctl/iserctl/pi"
)

// zeros is the data of every command that zeroes. Nothing writes to it.
var zeros [maxData]byte

// sameRecord is how the target has coped with WRITE SAME.
type sameRecord struct {
	givenUp atomic.Bool  // plain writes take its place from now on
	longest atomic.Int64 // the most blocks of one that succeeded
}

func (r *sameRecord) succeeded(c *command) {
	for n := r.longest.Load(); n < int64(c.blocks) && !r.longest.CompareAndSwap(n, int64(c.blocks)); {
		n = r.longest.Load()
	}
}

// lost takes in a WRITE SAME that was in flight when its link ended. A target that
// expects other data for the command breaks the connection each time, and says nothing.
// That is known of LUNs with PI, where it gets a second try only if one as long has worked.
// Others always give it one, since plain writes would fill the holes of a thin LUN.
func (r *sameRecord) lost(c *command, hasPI bool) {
	if c.linkLosses > 0 || hasPI && int64(c.blocks) > r.longest.Load() {
		r.givenUp.Store(true)
	}
}

// writeSameFailed reports whether plain writes are worth trying after err.
// Targets that cannot do WRITE SAME say so in many ways.
func writeSameFailed(err error) bool {
	sense, ok := errors.AsType[scsi.Sense](err)
	return ok && sense.Key != scsi.KeyDataProtect
}

// zero makes c zero up to n blocks.
//
// As in Linux, a WRITE SAME has no tuple, and the target makes those of its blocks.
// With WRPROTECT set, LIO would fetch as many blocks as the command names.
func (d *Disk) zero(c *command, n int) {
	f := &d.format
	// Only WRITE SAME(32) could give type 2 its reference tags, and hardly a target has that.
	if c.same = f.piType != pi.Type2 && !d.writeSame.givenUp.Load(); !c.same {
		f.writeZeros(c, min(n, f.maxBlocks))
		return
	}
	c.blocks = min(n, f.sameBlocks)
	same := scsi.WriteSame{Unmap: f.sameUnmaps && !c.job.req.NoHole, LBA: c.lba, Blocks: uint32(c.blocks)}
	c.CDB, c.Transfer = same.CDB16(), iscsi.Transfer{Write: true, Data: zeros[:f.blockSize]}
	if cdb, fits := same.CDB10(); f.only10 && fits {
		c.CDB = cdb
	}
}

// resume returns a command that is to go out again, as plain writes if it is a
// WRITE SAME and those have been given up since it was cut.
func (d *Disk) resume(c *command) *command {
	if c.same && d.writeSame.givenUp.Load() {
		d.format.writeZeros(c, c.blocks)
	}
	return c
}

// writeZeros makes c the first of the plain writes that zero n blocks.
func (f *format) writeZeros(c *command, n int) {
	c.same, c.retrier, c.linkLosses = false, retrier{}, 0
	c.blocks = min(n, f.maxBlocks)
	c.rest = n - c.blocks
	f.rw(&c.Task, scsi.RW{Write: true, LBA: c.lba, Blocks: uint32(c.blocks)}, zeros[:c.blocks*f.blockSize], scsi.ProtectAll)
}
