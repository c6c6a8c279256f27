package lun

import (
	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/scsi"
)

// maxRuns is the most descriptors that one GET LBA STATUS asks for. They fit 4 KiB.
const maxRuns = 255

// statusBuffer holds the answer to a GET LBA STATUS.
type statusBuffer struct {
	data [4096]byte
	runs [maxRuns]scsi.LBAStatus
}

// knowsExtents reports whether the LUN is worth asking.
func (d *Disk) knowsExtents() bool { return d.format.thin && !d.noExtents.Load() }

// askExtents makes c the one command of a request for extents.
func (c *command) askExtents() {
	if c.status == nil {
		c.status = new(statusBuffer)
	}
	// A device cannot say how many bytes came, and an old answer must not count again.
	data := c.status.data[:scsi.LBAStatusLen(min(len(c.job.req.Extents), maxRuns))]
	clear(data)
	c.CDB, c.Transfer = scsi.GetLBAStatus(c.lba, uint32(len(data))), iscsi.Transfer{Data: data}
}

// takeExtents gives the request of c the target's answer.
func (d *Disk) takeExtents(c *command) {
	r, size := c.job.req, uint64(d.format.blockSize)
	runs := fitRuns(scsi.ParseLBAStatus(c.status.runs[:0], c.Data[:min(c.Moved, len(c.Data))]), c.lba, uint64(d.size.Load())/size)
	if len(runs) == 0 {
		allData(r)
		return
	}
	r.Extents = r.Extents[:0]
	at, end := r.Off, r.Off+r.Size
	for ; len(runs) > 0 && at < end; runs = runs[1:] {
		run := runs[0]
		next := min(int64((run.LBA+uint64(run.Blocks))*size), end)
		hole := run.Allocation == scsi.Deallocated
		r.Extents = append(r.Extents, block.Extent{
			Size: next - at, Hole: hole, Zero: (hole || run.Allocation == scsi.Anchored) && d.format.holesAreZeros,
		})
		at = next
	}
}

// fitRuns returns the runs that follow each other from lba on, in a LUN of so many
// blocks. If any overlaps another, runs backwards or passes the end, it trusts none.
//
// A gap only ends them, because tgt cuts the length of a run to its low 32 bits.
func fitRuns(runs []scsi.LBAStatus, lba, blocks uint64) []scsi.LBAStatus {
	if len(runs) == 0 || runs[0].LBA > lba || lba-runs[0].LBA >= uint64(runs[0].Blocks) {
		return nil
	}
	joined, next := len(runs), runs[0].LBA
	for i, run := range runs {
		if run.LBA < next || run.LBA > blocks || uint64(run.Blocks) > blocks-run.LBA {
			return nil
		}
		if run.LBA > next || run.Blocks == 0 {
			joined = min(joined, i)
		}
		next = run.LBA + uint64(run.Blocks)
	}
	return runs[:joined]
}

// allData is the answer that is never wrong.
func allData(r *block.Request) { r.Extents = append(r.Extents[:0], block.Extent{Size: r.Size}) }

// withoutCommand ends a request that needs nothing from the target, and reports whether it did.
func (d *Disk) withoutCommand(j *job) bool {
	switch r := j.req; {
	case r.Op == block.OpExtents && !d.knowsExtents():
		allData(r)
	case r.Op == block.OpWriteZeroes && r.FastZero && !d.zeroesByUnmapping(r):
		j.err = block.ErrSlowZero
	default:
		return false
	}
	return true
}
