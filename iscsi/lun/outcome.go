package lun

import (
	"errors"
	"time"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/scsi"
	"github.com/iserctl/iserctl/pi"
)

func (q *queue) succeeded(c *command) {
	d := q.disk
	switch c.op {
	case block.OpRead:
		q.stats.PIBlocksVerified += uint64(c.PI.Verified)
		q.stats.PIBlocksUnchecked += uint64(c.PI.Escaped)
	case block.OpExtents:
		d.takeExtents(c)
	case block.OpFlush:
		if j := c.job; j.pending == 1 && !j.waiting && j.err == nil { // every path has flushed
			d.cache.synced(j.covers)
		}
	default:
		d.cache.wrote(c.fua)
	}
	if c.same != nil {
		c.same.succeeded(c)
	}
	c.lane.throttle.passed()
	if c.rest > 0 {
		c.lba += uint64(c.blocks)
		d.format.writeZeros(c, c.rest)
		q.again.Push(c)
		return
	}
	q.retire(c, nil)
}

// refused handles a command that the target did not call a success.
func (q *queue) refused(c *command) {
	d, ln := q.disk, c.lane
	if lost, ok := errors.AsType[*iscsi.LostError](c.Err); ok {
		q.abandon(ln.link, lost.Cause)
		if c.Sent {
			if c.Write {
				ln.link.writeInDoubt.Store(true)
			}
			if c.same != nil {
				c.same.lost(c, d.format.piType != pi.None && c.same == &d.writeSame.writing)
			}
			q.keepForNextLink(c)
		} else {
			q.again.Push(c)
		}
		return
	}
	sense, _ := errors.AsType[scsi.Sense](c.Err)
	if d.notice(ln.link, sense); c.op == block.OpFlush {
		d.noticeFailedFlush(sense)
	}
	bad := c.refused(sense)
	switch {
	case needsNewLogin(sense):
		q.keepForNextLink(c)
	case bad != nil && c.op == block.OpRead && c.refusal == nil && d.format.piType != pi.None:
		d.format.reread(c, bad)
		q.again.Push(c)
	case bad != nil && c.same == nil:
		q.failed(c, bad)
	case c.op == block.OpFlush && sense.Code == scsi.CodeInvalidOpcode && !sense.Deferred && !d.format.mode.WriteCache:
		q.succeeded(c) // it claims no cache, and knows no flush
	case hasStatus(c.Err, scsi.StatusTaskSetFull) && ln.inFlight > 0:
		// A pause would let new commands take every place that comes free.
		ln.throttle.full(ln.inFlight)
		q.retry(c, 0)
	case sense.Code == codeCommunicationFailure && q.tryOtherPath(c):
	default:
		q.retryOrFail(c)
	}
}

func (q *queue) keepForNextLink(c *command) {
	if c.linkLosses++; c.linkLosses == 1 {
		c.lostAt = time.Now()
	}
	q.retry(c, 0)
}

// retryOrFail repeats c if the target's refusal may pass, or finds another way, or fails it.
func (q *queue) retryOrFail(c *command) {
	switch pause, again := c.next(c.Err); {
	case again:
		q.retry(c, pause)
	case c.same != nil && writeSameFailed(c.Err):
		c.same.givenUp.Store(true)
		q.again.Push(c)
	case c.op == block.OpExtents && unsupported(c.Err):
		q.disk.noExtents.Store(true)
		allData(c.job.req)
		q.retire(c, nil)
	case c.isHint(c.Err):
		q.retire(c, nil)
	default:
		q.failed(c, c.Err)
	}
}

func (q *queue) retry(c *command, pause time.Duration) {
	q.stats.Retries++
	if pause == 0 || q.failure != nil {
		q.again.Push(c)
		return
	}
	time.AfterFunc(pause, func() { q.change(func() { q.again.Push(c) }) })
}

// failed ends a command with err, and reports that.
func (q *queue) failed(c *command, err error) {
	bad, isPI := errors.AsType[*PIError](err)
	if c.refusal != nil && (!isPI || !bad.HasValues) { // the second read did not show the values
		bad, isPI = c.refusal, true
	}
	if isPI {
		q.reportPI(bad, c.badBlocks(bad))
		q.retire(c, bad)
		return
	}
	if isConflict(err) {
		q.disk.keyring.suspect()
	}
	err = c.explain(err)
	q.disk.events.report(Event{Kind: EventCommandFailed, Err: err})
	q.retire(c, err)
}

func (q *queue) reportPI(bad *PIError, blocks int) {
	q.stats.PIErrors++
	q.stats.PIBlocksFailed += uint64(blocks)
	q.disk.events.report(Event{Kind: EventPIError, Err: bad})
}

// The codes that package scsi has no name for.
const (
	codeCommunicationFailure scsi.Code = 0x0800
	codeMediumChanged        scsi.Code = 0x2800
	codeInquiryChanged       scsi.Code = 0x3f03
)

// needsNewLogin reports whether sense calls for a new login and probe before any
// more I/O: the volume may be another one now, or the path takes no commands.
func needsNewLogin(sense scsi.Sense) bool {
	if sense.Key == scsi.KeyUnitAttention {
		return sense.Code == codeMediumChanged || sense.Code == codeInquiryChanged
	}
	return sense.Code == scsi.CodeALUAStandby || sense.Code == scsi.CodeALUAUnavailable || sense.Code == scsi.CodeLUNNotSupported
}

// notice acts on what sense data from l says about the LUN as a whole. It does not block.
func (d *Disk) notice(l *link, sense scsi.Sense) {
	d.noticeLoss(sense)
	switch {
	case needsNewLogin(sense):
		d.distrust(l, sense)
	case sense.Code == scsi.CodeALUATransition:
		l.path.poll.send()
	case sense.Key != scsi.KeyUnitAttention:
	case sense.Code == scsi.CodeCapacityChanged, sense.Code == scsi.CodeReportedLUNsChanged,
		sense.Code == scsi.CodeModeChanged, sense.Code.ASC() == scsi.CodeReset.ASC():
		d.health.announce()
	case sense.Code == scsi.CodeReservationsPreempted, sense.Code == scsi.CodeRegistrationsPreempted:
		d.keyring.suspect()
	case sense.Code == scsi.CodeAccessStateChanged:
		d.pollPaths()
	}
}
