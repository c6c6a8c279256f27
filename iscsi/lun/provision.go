package lun

import (
	"cmp"
	"math"
	"strings"

	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/scsi"
)

// The most bytes that one command discards or zeroes, whatever the target
// allows, so that it ends within its deadline.
const maxUnmap, maxWriteSame = 1 << 30, 32 << 20

// provisioning says how blocks are discarded and zeroed.
type provisioning struct {
	unmapBlocks int  // in one UNMAP; 0 if there is none
	sameBlocks  int  // in one WRITE SAME
	fakesSame   bool // that command succeeds and does nothing

	thin          bool // blocks can be unmapped
	holesAreZeros bool // an unmapped block reads as zeros
	sameUnmaps    bool // WRITE SAME may free the blocks that it zeroes
	sameUnmaps10  bool // but only in its 10-byte form

	// It may do so only for whole units of holeUnit blocks, one of which starts at holeStart.
	holeUnit, holeStart uint64
}

// fakesWriteSame knows gotgt, also in programs that give it another vendor.
func fakesWriteSame(f *findings) bool {
	return f.inquiry.Vendor == "GOSTOR" || strings.HasPrefix(f.serial, "gotgt-")
}

// skipsPartsOfUnits knows LIO, which passes WRITE SAME with the UNMAP bit on as a discard.
// A thin volume below it then keeps the old data in each unit that is not covered whole.
func skipsPartsOfUnits(vendor string) bool { return vendor == "LIO-ORG" }

func newProvisioning(f *findings) provisioning {
	size, limits := f.capacity.BlockSize, f.limits
	// Without a stated limit, stay within what the 10-byte command can say.
	p := provisioning{sameBlocks: int(min(cmp.Or(limits.MaxWriteSame, math.MaxUint16), uint64(maxWriteSame/size)))}
	if p.fakesSame = fakesWriteSame(f); !f.capacity.Unmaps {
		return p
	}
	// The LUN says it in two places, unless it lacks the page.
	p.thin, p.holesAreZeros = true, f.capacity.ReadsZeros && (f.thin.ReadsZeros || f.thin == scsi.Provisioning{})
	if p.holeUnit = 1; skipsPartsOfUnits(f.inquiry.Vendor) && limits.UnmapGranularity > 0 {
		p.holeUnit, p.holeStart = uint64(limits.UnmapGranularity), uint64(limits.UnmapAlignment%limits.UnmapGranularity)
	}
	if p.sameUnmaps10 = f.thin.WriteSame10 && !f.thin.WriteSame16; p.sameUnmaps10 {
		p.sameBlocks = min(p.sameBlocks, math.MaxUint16)
	}
	p.sameUnmaps = p.holesAreZeros && (f.thin.WriteSame16 || f.thin.WriteSame10) && p.holeUnit <= uint64(p.sameBlocks)
	if limits.MaxUnmapRanges > 0 {
		p.unmapBlocks = int(min(limits.MaxUnmap, uint32(maxUnmap/size)))
		if unit := int(limits.UnmapGranularity); unit > 0 && unit <= p.unmapBlocks {
			p.unmapBlocks -= p.unmapBlocks % unit // a target ignores part of a unit
		}
	}
	return p
}

// wholeUnits returns how many of n blocks from lba on come before the first whole
// unit of a hole, and how many are in whole units. It needs sameUnmaps.
func (p *provisioning) wholeUnits(lba, n uint64) (before, whole uint64) {
	before = min((p.holeStart+p.holeUnit-lba%p.holeUnit)%p.holeUnit, n)
	return before, (n - before) / p.holeUnit * p.holeUnit
}

// unmap makes c discard up to n blocks.
func (d *Disk) unmap(c *command, n int) {
	c.blocks = min(n, d.format.unmapBlocks)
	list := scsi.AppendUnmap(c.list[:0], scsi.Range{LBA: c.lba, Blocks: uint32(c.blocks)})
	c.CDB, c.Transfer = scsi.Unmap(uint16(len(list))), iscsi.Transfer{Write: true, Data: list}
}
