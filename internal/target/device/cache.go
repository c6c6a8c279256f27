package device

import "github.com/iserctl/iserctl/iscsi/scsi"

func synchronizeCache10(c *Command, cdb []byte) {
	c.planSync(uint64(be.Uint32(cdb[2:])), uint32(be.Uint16(cdb[7:])))
}

func synchronizeCache16(c *Command, cdb []byte) {
	c.planSync(be.Uint64(cdb[2:]), be.Uint32(cdb[10:]))
}

// planSync syncs the whole unit whatever the range, and answers only afterwards
// even if IMMED is set.
func (c *Command) planSync(lba uint64, blocks uint32) {
	if !c.unit.Holds(lba, uint64(blocks)) {
		c.refuse(scsi.CodeLBAOutOfRange)
		return
	}
	c.run = runSync
}

// startStopUnit leaves the unit ready, as other initiators may be using it. What
// remains of stopping is the flush.
func startStopUnit(c *Command, cdb []byte) {
	const start, loadEject, noFlush = 0x01, 0x02, 0x04
	flags, powerCondition := cdb[4], cdb[4]>>4
	switch {
	case powerCondition == 0 && flags&loadEject != 0:
		c.refuse(scsi.CodeInvalidFieldInCDB)
	case powerCondition == 0 && flags&start != 0:
	case c.permit(needsControl) && flags&noFlush == 0:
		c.run = runSync
	}
}

func runSync(c *Command, wait bool) bool {
	if !wait && !c.unit.InMemory() {
		return false
	}
	return c.finishIO(c.unit.Sync(), scsi.CodeWriteError)
}
