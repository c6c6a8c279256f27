package lun

import (
	"cmp"
	"errors"
	"math"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/scsi"
	"github.com/iserctl/iserctl/pi"
)

// The most bytes that one command discards or zeroes, whatever the target
// allows, so that it ends within its deadline.
const maxUnmap, maxWriteSame = 1 << 30, 32 << 20

// zeros is the data of every command that zeroes. Nothing writes to it.
var zeros [maxData]byte

// provisioning says how blocks are discarded and zeroed.
type provisioning struct {
	unmapBlocks int // in one UNMAP; 0 if there is none
	sameBlocks  int // in one WRITE SAME
	// sameUnmaps says that WRITE SAME may free the blocks that it zeroes. With PI
	// it may not, because a freed block has no protection.
	sameUnmaps bool
}

func newProvisioning(f *findings, piType pi.Type) provisioning {
	size, limits := f.capacity.BlockSize, f.limits
	// Without a stated limit, stay within what the 10-byte command can say.
	p := provisioning{sameBlocks: int(min(cmp.Or(limits.MaxWriteSame, math.MaxUint16), uint64(maxWriteSame/size)))}
	if f.only10 {
		p.sameBlocks = min(p.sameBlocks, math.MaxUint16)
	}
	if !f.capacity.Unmaps {
		return p
	}
	p.sameUnmaps = piType == pi.None && f.capacity.ReadsZeros && f.thin.WriteSame16
	if limits.MaxUnmapRanges > 0 {
		p.unmapBlocks = int(min(limits.MaxUnmap, uint32(maxUnmap/size)))
		if unit := int(limits.UnmapGranularity); unit > 0 && unit <= p.unmapBlocks {
			p.unmapBlocks -= p.unmapBlocks % unit // a target ignores part of a unit
		}
	}
	return p
}

// unmap makes c discard up to n blocks.
func (d *Disk) unmap(c *command, n int) {
	c.blocks = min(n, d.format.unmapBlocks)
	list := scsi.AppendUnmap(c.list[:0], scsi.Range{LBA: c.lba, Blocks: uint32(c.blocks)})
	c.CDB, c.Transfer = scsi.Unmap(uint16(len(list))), iscsi.Transfer{Write: true, Data: list}
}

// zero makes c zero up to n blocks.
func (d *Disk) zero(c *command, n int) {
	f := &d.format
	// Type 2 would need WRITE SAME(32), which hardly a target has.
	if c.same = f.piType != pi.Type2 && !d.noWriteSame.Load(); !c.same {
		f.writeZeros(c, min(n, f.maxBlocks))
		return
	}
	c.blocks = min(n, f.sameBlocks)
	same := scsi.WriteSame{Unmap: f.sameUnmaps && !c.job.req.NoHole, LBA: c.lba, Blocks: uint32(c.blocks)}
	c.Transfer = iscsi.Transfer{Write: true, Data: zeros[:f.blockSize]}
	if f.piType != pi.None {
		same.Protect, c.Signature = scsi.ProtectAll, pi.Signature{Params: f.params(c.lba), Wire: true}
	}
	c.CDB = same.CDB16()
	if cdb, fits := same.CDB10(); f.only10 && fits {
		c.CDB = cdb
	}
}

// writeZeros makes c the first of the plain writes that zero n blocks.
func (f *format) writeZeros(c *command, n int) {
	c.same, c.retrier = false, retrier{}
	c.blocks = min(n, f.maxBlocks)
	c.rest = n - c.blocks
	f.rw(&c.Task, scsi.RW{Write: true, LBA: c.lba, Blocks: uint32(c.blocks)}, zeros[:c.blocks*f.blockSize], scsi.ProtectAll)
}

// writeSameFailed reports whether plain writes are worth trying after err.
// Targets that cannot do WRITE SAME say so in many ways.
func writeSameFailed(err error) bool {
	sense, ok := errors.AsType[scsi.Sense](err)
	return ok && sense.Key != scsi.KeyDataProtect
}

// isHint reports whether a command that failed with err may count as done:
// a discard promises nothing.
func (c *command) isHint(err error) bool { return c.op == block.OpTrim && unsupported(err) }
