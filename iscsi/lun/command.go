package lun

import (
	"errors"
	"fmt"
	"time"

	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/scsi"
	"github.com/iserctl/iserctl/nbd"
)

// job is a request on its way through a queue.
type job struct {
	req     *nbd.Request
	op      nbd.Op // of the commands to cut next; a flush can follow a write
	cut     int64  // bytes of the request that have become commands
	waiting bool   // more commands are to be cut
	pending int    // commands that were cut and have not ended
	losses  uint64 // cache.losses when the request came
	err     error  // of the first command that failed
}

// command is one part of a job.
type command struct {
	iscsi.Task
	job    *job
	op     nbd.Op
	lba    uint64
	blocks int
	fua    bool   // the target makes it durable before it answers
	covers uint64 // for a flush: cache.written when it was cut

	retrier
	due time.Time // when a paused command goes out again
	// refusal is the target's PI error while the blocks are read once more, with
	// the target's checks off, to learn the values that its sense data lacks.
	refusal *PIError
}

// cut makes c the next command of j.
func (d *Disk) cut(j *job, c *command) {
	f, r := &d.format, j.req
	c.job, c.op, c.retrier, c.refusal = j, j.op, retrier{}, nil
	c.LUN, c.Slow = f.address, j.op != nbd.OpRead && j.op != nbd.OpWrite
	j.pending++
	if j.op == nbd.OpFlush {
		c.CDB, c.Transfer = scsi.SynchronizeCache(), iscsi.Transfer{}
		c.lba, c.blocks, c.covers = 0, 0, d.cache.written.Load()
		j.waiting = false
		return
	}
	size := min(r.Size-j.cut, int64(f.maxBlocks*f.blockSize))
	c.lba, c.blocks = uint64(r.Off+j.cut)/uint64(f.blockSize), int(size)/f.blockSize
	write := j.op == nbd.OpWrite
	c.fua = write && r.FUA && f.mode.FUA
	rw := scsi.RW{Write: write, FUA: c.fua, LBA: c.lba, Blocks: uint32(c.blocks)}
	f.rw(&c.Task, rw, r.Buf[j.cut:j.cut+size], scsi.ProtectAll)
	j.cut += size
	j.waiting = j.cut < r.Size
}

// reread turns a read that the target refused for its PI into one that it will not check.
func (f *format) reread(c *command, refusal *PIError) {
	c.refusal = refusal
	f.rw(&c.Task, scsi.RW{LBA: c.lba, Blocks: uint32(c.blocks)}, c.Data, scsi.ProtectUnchecked)
}

// verify judges a command that the target calls a success. Buffers are used
// again, and stale data has valid tuples, so every byte must have moved.
func (c *command) verify() error {
	checked := c.PI.Verified + c.PI.Escaped
	switch want := c.WireLen(); {
	case c.Overflow:
		return errors.New("the target reported success, but had more data than the command is for")
	case c.Moved != want:
		return fmt.Errorf("the target reported success, but moved only %d of %d bytes", c.Moved, want)
	case !c.PI.OK():
		bad := c.PI.First
		return &PIError{
			LBA: c.lba + uint64(bad.Block), Field: bad.Field,
			Expected: bad.Expected, Actual: bad.Actual, HasValues: true,
			Write: c.Write, ByTarget: c.refusal != nil,
		}
	case c.Signature.Wire && !c.Write && checked != c.blocks:
		return fmt.Errorf("the transport checked only %d of %d blocks", checked, c.blocks)
	}
	return nil
}

// refused returns the PI error in a target's sense data, or nil if it has none.
func (c *command) refused(sense scsi.Sense) *PIError {
	field := sense.Code.PIField()
	if field == 0 || sense.Deferred {
		return nil
	}
	e := &PIError{LBA: c.lba, Field: field, Write: c.Write, ByTarget: true}
	if sense.HasInfo && sense.Info-c.lba < uint64(c.blocks) {
		e.LBA = sense.Info
	}
	return e
}

var opNames = map[nbd.Op]string{nbd.OpRead: "read", nbd.OpWrite: "write"}

// explain adds to err which command failed, and what a client can tell apart.
func (c *command) explain(err error) error {
	sense, _ := errors.AsType[scsi.Sense](err)
	switch {
	case sense.Code == scsi.CodeNoSpace:
		err = fmt.Errorf("%w: %w; free space on the target, or discard unused blocks", nbd.ErrNoSpace, err)
	case sense.Code.ASC() == scsi.CodeWriteProtected.ASC():
		err = fmt.Errorf("%w: %w", nbd.ErrReadOnly, err)
	}
	if c.op == nbd.OpFlush {
		return fmt.Errorf("flush: %w", err)
	}
	return fmt.Errorf("%s %d blocks at LBA %d: %w", opNames[c.op], c.blocks, c.lba, err)
}
