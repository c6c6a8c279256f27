package lun

import (
	"errors"
	"fmt"
	"math"
	"time"

	"golang.org/x/sys/cpu"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/scsi"
	"github.com/iserctl/iserctl/pi"
)

// job is a request on its way through a queue.
type job struct {
	req         *block.Request
	op          block.Op // of the commands to cut next; a flush can follow a write
	cut         int64    // bytes of the request that have become commands
	waiting     bool     // more commands are to be cut
	pending     int      // commands that were cut and have not ended
	cacheLosses uint64   // cache.losses when it last started
	failedSyncs uint64   // and cache.failedSyncs
	started     int64    // by the stopwatch
	repeats     int      // how often it started over because of a loss
	err         error    // of the first command that failed

	// For a flush: the paths that have yet to get its command, and cache.written when the first did.
	toFlush pathSet
	covers  uint64

	data, tuples cursor // behind what is cut, if the request has those lists

	_ cpu.CacheLinePad // the next in memory may be another queue's
}

// rewind puts j at the start of its request.
func (j *job) rewind(c *cache) {
	j.op, j.cut, j.waiting = j.req.Op, 0, true
	j.cacheLosses, j.failedSyncs = c.losses.Load(), c.failedSyncs.Load()
	j.toFlush = 0
	j.data, j.tuples = cursor(j.req.Data), cursor(j.req.PI.Tuples)
}

// command is one part of a job.
type command struct {
	iscsi.Task
	job    *job
	op     block.Op
	lba    uint64
	blocks int
	fua    bool // the target makes it durable before it answers

	flushed uint64 // cache.flushed when it was cut

	lane      *lane   // that carried it last
	size      int     // the bytes of its Transfer then
	via       pathSet // the path that it is meant for, if any and while that is in use
	refusedBy pathSet // see tryOtherPath

	retrier
	sentAt time.Time // for the throttle
	// How often the command was lost with its link, and when first.
	linkLosses int
	lostAt     time.Time

	same   *sameRecord   // of its kind, if it is a WRITE SAME
	rest   int           // blocks behind these that it has yet to zero with plain writes
	list   [24]byte      // an UNMAP's parameters
	status *statusBuffer // made for its first GET LBA STATUS
	// refusal is the target's PI error while the blocks are read once more, with
	// the target's checks off, to learn the values that its sense data lacks.
	refusal *PIError

	// These back the lists of the Transfer, and keep their room from use to use.
	segments, moreTuples [][]byte
}

// release lets go of the job and of the caller's memory.
func (c *command) release() {
	clear(c.segments)
	clear(c.moreTuples)
	c.job, c.lane, c.Transfer, c.segments, c.moreTuples = nil, nil, iscsi.Transfer{}, c.segments[:0], c.moreTuples[:0]
}

// cut makes c the next command of j.
func (d *Disk) cut(j *job, c *command) {
	f, r := &d.format, j.req
	c.job, c.op, c.retrier, c.refusal = j, j.op, retrier{}, nil
	c.linkLosses, c.same, c.rest, c.fua, c.Slow = 0, nil, 0, false, !hasData(j.op)
	c.via, c.refusedBy, c.flushed = 0, 0, d.cache.flushed.Load()
	j.pending++
	if j.op == block.OpFlush {
		c.CDB, c.Transfer = scsi.SynchronizeCache(), iscsi.Transfer{}
		c.lba, c.blocks, c.via = 0, 0, j.toFlush&-j.toFlush
		j.toFlush &^= c.via
		j.waiting = j.toFlush != 0
		return
	}
	c.lba = uint64(f.blocksIn(r.Off + j.cut))
	left := int(min(f.blocksIn(r.Size-j.cut), math.MaxInt32))
	switch j.op {
	case block.OpExtents:
		c.askExtents()
		c.blocks, j.waiting = left, false
		return
	case block.OpTrim:
		d.unmap(c, left)
	case block.OpWriteZeroes:
		d.zero(c, left)
	default:
		f.readOrWrite(c, min(left, f.maxBlocks))
	}
	j.cut += int64(c.blocks) * int64(f.blockSize)
	j.waiting = j.cut < r.Size
}

// readOrWrite makes c move the next blocks of its job, to or from the caller's memory.
// Its Transfer is zero, as release left it.
func (f *format) readOrWrite(c *command, blocks int) {
	j, r := c.job, c.job.req
	c.Write, c.Unstable = j.op == block.OpWrite, isScattered(r)
	c.blocks, c.fua = blocks, c.Write && r.FUA && f.mode.FUA
	switch size := blocks * f.blockSize; {
	case !isScattered(r):
		c.Data = r.Buf[j.cut:][:size]
	case len(j.data.run()) >= size:
		c.Data = j.data.next(size)
	default:
		c.Offset, c.segments = j.data.Offset, append(c.segments, j.data.Segments[0])
		c.segments = j.data.appendNext(c.segments, size-len(j.data.next(size)))
		c.Segments = c.segments
	}
	if f.piType != pi.None {
		f.putParams(&c.Signature.Params, c.lba, &r.PI)
		c.Signature.Wire = true
	}
	if hasTuples(r) {
		c.Signature.Memory, c.Tuples = pi.Separate, j.tuples.next(blocks*pi.TupleLen)
		c.moreTuples = j.tuples.appendNext(c.moreTuples, blocks*pi.TupleLen-len(c.Tuples))
		c.MoreTuples = c.moreTuples
	}
	f.putCDB(&c.CDB, &scsi.RW{
		Write: c.Write, FUA: c.fua, LBA: c.lba, Blocks: uint32(blocks),
		Protect: protectFor(&c.Signature.Params), AppTag: c.Signature.AppTag, AppMask: c.Signature.AppMask,
	})
}

// reread turns a read that the target refused for its PI into one that it will not check.
func (f *format) reread(c *command, refusal *PIError) {
	c.refusal = refusal
	f.putCDB(&c.CDB, &scsi.RW{LBA: c.lba, Blocks: uint32(c.blocks), Protect: scsi.ProtectUnchecked})
}

// movedAll checks a command that the target calls a success. Buffers are used
// again, and stale data has valid tuples, so every byte must have moved.
func movedAll(t *iscsi.Task) error {
	if t.Overflow {
		return errors.New("the target reported success, but had more data than the command is for")
	}
	if want := t.WireLen(); t.Moved != want {
		return fmt.Errorf("the target reported success, but moved only %d of %d bytes", t.Moved, want)
	}
	return nil
}

// verify judges a command that the target calls a success.
func (c *command) verify() error {
	checked := c.PI.Verified + c.PI.Escaped
	switch err := movedAll(&c.Task); {
	case err != nil && c.op != block.OpTrim && c.op != block.OpExtents: // a discard is only a hint, and a map may be short
		return err
	case !c.PI.OK():
		bad := mismatchAt(c.lba, c.PI.First, c.Write)
		bad.ByTarget = c.refusal != nil
		return bad
	case c.Signature.Check != 0 && !c.Write && checked != c.blocks:
		return fmt.Errorf("the transport checked only %d of %d blocks", checked, c.blocks)
	}
	return nil
}

// badBlocks counts the blocks behind a PI error. A target names only the first.
func (c *command) badBlocks(e *PIError) int {
	if !e.HasValues || c.Write {
		return 1
	}
	return max(c.blocks-c.PI.Verified-c.PI.Escaped, 1)
}

// refused returns the PI error in a target's sense data, or nil if it has none.
func (c *command) refused(sense scsi.Sense) *PIError {
	field := sense.Code.PIField()
	if field == 0 || sense.Deferred {
		return nil
	}
	if c.Write && !c.PI.OK() { // it was bad before it left
		return mismatchAt(c.lba, c.PI.First, true)
	}
	e := &PIError{LBA: c.lba, Field: field, Write: c.Write, ByTarget: true}
	if sense.HasInfo && sense.Info-c.lba < uint64(c.blocks) {
		e.LBA = sense.Info
	}
	return e
}

var opNames = map[block.Op]string{
	block.OpRead: "read", block.OpWrite: "write", block.OpTrim: "discard", block.OpWriteZeroes: "zero", block.OpExtents: "get the status of",
}

// explain adds to err which command failed, and what a client can tell apart.
func (c *command) explain(err error) error {
	if err = classify(err); c.op == block.OpFlush {
		return fmt.Errorf("flush: %w", err)
	}
	return fmt.Errorf("%s %d blocks at LBA %d: %w", opNames[c.op], c.blocks, c.lba, err)
}
