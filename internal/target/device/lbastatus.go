package device

import (
	"math"

	"github.com/iserctl/iserctl/internal/target/store"
	"github.com/iserctl/iserctl/iscsi/scsi"
)

// maxRuns is the most descriptors in the data of a GET LBA STATUS.
const maxRuns = 255

func getLBAStatus(c *Command, cdb []byte) {
	const reportType = 14 // which SBC-4 added; only 0, for all blocks, is known here
	switch {
	case !c.permit(needsRead):
	case cdb[reportType] != 0:
		c.refuseField(reportType)
	case !c.unit.Holds(be.Uint64(cdb[2:]), 1):
		c.refuse(scsi.CodeLBAOutOfRange)
	default:
		if n, _ := c.expect(In, int(min(be.Uint32(cdb[10:]), uint32(scsi.LBAStatusLen(maxRuns))))); n > 0 {
			c.Dir, c.DataLen, c.run = In, n, runGetLBAStatus
		}
	}
}

// runGetLBAStatus pads its answer with zeros, because the transfer was planned
// before the files could be asked.
func runGetLBAStatus(c *Command, wait bool) bool {
	if !wait {
		return false
	}
	header, stride := scsi.LBAStatusLen(0), scsi.LBAStatusLen(1)-scsi.LBAStatusLen(0)
	room := max((c.DataLen-header)/stride, 1)
	var runs []scsi.LBAStatus
	c.unit.Extents(be.Uint64(c.CDB.Bytes()[2:]), func(e store.Extent) bool {
		run := scsi.LBAStatus{Range: scsi.Range{LBA: e.LBA}}
		if e.Hole {
			run.Allocation = scsi.Deallocated
		}
		for end := e.LBA + e.Blocks; run.LBA < end && len(runs) < room; run.LBA += uint64(run.Blocks) {
			run.Blocks = uint32(min(end-run.LBA, math.MaxUint32&^0xffff)) // the next stays aligned
			runs = append(runs, run)
		}
		return len(runs) < room
	})
	data := c.Data[:c.DataLen]
	clear(data[copy(data, scsi.AppendLBAStatus(nil, runs...)):])
	return true
}
