package lun

import (
	"errors"
	"math"
	"sync/atomic"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/scsi"
	"github.com/iserctl/iserctl/pi"
)

// zeros is the data of every command that zeroes. Nothing writes to it.
var zeros [maxData]byte

// sameRecords has a record for WRITE SAME without the UNMAP bit, and one for with it.
// They are two commands to a target: LIO's file store with PI can do only the second.
type sameRecords struct{ writing, unmapping sameRecord }

// sameRecord is how the target has coped with a kind of WRITE SAME.
type sameRecord struct {
	givenUp atomic.Bool  // it is not sent any more
	longest atomic.Int64 // the most blocks of one that succeeded
}

func (r *sameRecord) succeeded(c *command) {
	for n := r.longest.Load(); n < int64(c.blocks) && !r.longest.CompareAndSwap(n, int64(c.blocks)); {
		n = r.longest.Load()
	}
}

// lost takes in a WRITE SAME that was in flight when its link ended. A target that
// expects other data for the command breaks the connection each time, and says nothing.
// Where that is known to happen, the command is suspect, and gets a second try only if
// one as long has worked. Others always get one, since plain writes would fill holes.
func (r *sameRecord) lost(c *command, suspect bool) {
	if c.linkLosses > 0 || suspect && int64(c.blocks) > r.longest.Load() {
		r.givenUp.Store(true)
	}
}

// writeSameFailed reports whether plain writes are worth trying after err.
// Targets that cannot do WRITE SAME say so in many ways.
func writeSameFailed(err error) bool {
	sense, ok := errors.AsType[scsi.Sense](err)
	return ok && sense.Key != scsi.KeyDataProtect && !errors.Is(reactionTo(err).kind, block.ErrTransport)
}

// zeroesByUnmapping reports whether r is left to WRITE SAME with the UNMAP bit, but for parts
// of units. Unlike the UNMAP command, which a target may ignore, that has to leave zeros.
func (d *Disk) zeroesByUnmapping(r *block.Request) bool {
	f := &d.format
	if !f.sameUnmaps || f.fakesSame || r.NoHole || d.writeSame.unmapping.givenUp.Load() {
		return false
	}
	_, whole := f.wholeUnits(uint64(r.Off)/uint64(f.blockSize), uint64(r.Size)/uint64(f.blockSize))
	return whole > 0
}

// zero makes c zero up to n blocks.
func (d *Disk) zero(c *command, n int) {
	f := &d.format
	n = f.cutSame(c.lba, n)
	unmap := d.zeroesByUnmapping(c.job.req)
	if unmap {
		before, whole := f.wholeUnits(c.lba, uint64(n))
		if unmap = before == 0 && whole > 0; unmap {
			n = int(whole)
		} else if before > 0 {
			n = int(before)
		}
	}
	if c.same = &d.writeSame.writing; unmap {
		c.same = &d.writeSame.unmapping
	}
	// Hardly a target has WRITE SAME(32), so type 2 tries it only for the sake of a hole.
	if c.same.givenUp.Load() || f.fakesSame || f.piType == pi.Type2 && !unmap {
		f.writeZeros(c, min(n, f.maxBlocks))
		return
	}
	c.blocks = n
	f.writeSame(&c.Task, scsi.WriteSame{Unmap: unmap, LBA: c.lba, Blocks: uint32(c.blocks)})
}

// cutSame returns how many of n blocks from lba on go into one WRITE SAME. Where it
// can it cuts at a whole MiB, because a target frees only the units that one command covers.
func (f *format) cutSame(lba uint64, n int) int {
	mib, most := 1<<20/f.blockSize, f.sameBlocks
	if f.width.short.Load() {
		most = min(most, math.MaxUint16)
	}
	if n > most && most >= 2*mib && f.holeUnit <= 1 { // else wholeUnits knows better
		return most - int((lba+uint64(most))%uint64(mib))
	}
	return min(n, most)
}

// writeSame fills t with a WRITE SAME of zeros.
//
// As in Linux it has no tuple, and the target makes those of its blocks. With WRPROTECT
// set, LIO would fetch as many blocks as the command names. Only type 2, which LIO
// lacks, gets one, since a target cannot know its reference tags.
func (f *format) writeSame(t *iscsi.Task, same scsi.WriteSame) {
	t.CDB, t.Transfer = same.CDB16(), iscsi.Transfer{Write: true, Data: zeros[:f.blockSize]}
	if f.piType == pi.Type2 {
		same.Protect, t.Signature = scsi.ProtectAll, pi.Signature{Params: f.params(same.LBA), Wire: true}
		t.CDB = scsi.WriteSame32{WriteSame: same, RefTag: t.Signature.RefTag}.CDB()
	} else if cdb, fits := same.CDB10(); fits && (same.Unmap && f.sameUnmaps10 || !same.Unmap && f.width.short.Load()) {
		t.CDB = cdb
	}
}

// resume returns a command that is to go out again, as plain writes if it is a
// WRITE SAME and those have been given up since it was cut.
func (d *Disk) resume(c *command) *command {
	if c.same != nil && c.same.givenUp.Load() {
		spent := c.spent
		d.format.writeZeros(c, c.blocks)
		c.spent = spent
	}
	c.resend()
	return c
}

// isSlowZero reports whether c would write zeros for a request that wants them fast or not at all.
func (d *Disk) isSlowZero(c *command) bool {
	return c.op == block.OpWriteZeroes && c.job.req.FastZero && !d.zeroesByUnmapping(c.job.req)
}

// writeZeros makes c the first of the plain writes that zero n blocks.
func (f *format) writeZeros(c *command, n int) {
	c.same, c.retrier, c.linkLosses = nil, retrier{}, 0
	c.blocks = min(n, f.maxBlocks)
	c.rest = n - c.blocks
	f.rw(&c.Task, scsi.RW{Write: true, LBA: c.lba, Blocks: uint32(c.blocks)}, zeros[:c.blocks*f.blockSize], scsi.ProtectAll)
}
