package vhostscsi

import (
	"math"

	"github.com/iserctl/iserctl/iscsi/scsi"
	"github.com/iserctl/iserctl/pi"
)

// lastLBA is the Disk's. The LUN may have grown without a word, and the Disk would refuse those blocks.
func (q *requestQueue) lastLBA() uint64 {
	g := q.disk.Geometry()
	return uint64(g.Size/int64(g.BlockSize)) - 1
}

func (c *command) readCapacity10() result {
	data, r := c.ask(scsi.ReadCapacity10(), scsi.Capacity10Len)
	if r != good {
		return r
	}
	if len(data) == scsi.Capacity10Len {
		be.PutUint32(data, uint32(min(c.queue.lastLBA(), math.MaxUint32)))
	}
	return c.answer(data, scsi.Capacity10Len)
}

func (c *command) readCapacity16() result {
	const action, tuplesExponent, unmapsAndReadsZeros = 0x10, 0xf0, 0xc0
	q, cdb := c.queue, c.cdb.Bytes()
	if cdb[1] != action {
		return invalidOpcode
	}
	theirs, r := c.ask(scsi.ReadCapacity16(), scsi.Capacity16Len)
	if r != good {
		return r
	}
	var data [scsi.Capacity16Len]byte
	copy(data[:], theirs)
	be.PutUint64(data[:], q.lastLBA())
	if q.piType == pi.None {
		data[12] = 0
		data[13] &^= tuplesExponent
	}
	if !q.disk.Geometry().Trim {
		data[14] &^= unmapsAndReadsZeros
	}
	return c.answer(data[:], be.Uint32(cdb[10:]))
}
