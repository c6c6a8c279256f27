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
		if c.Err == nil {
			setOnce(&d.cache.shown)
		}
		if j := c.job; j.pending == 1 && !j.waiting && j.err == nil { // every path has flushed
			d.cache.synced(j.covers)
		}
	default:
		d.cache.wrote(q.index, c.fua)
	}
	d.format.width.passed(&c.Task)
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
	r := reactionOfModel(d.format.model, c.Err)
	sense, hasSense := errors.AsType[scsi.Sense](c.Err)
	if hasSense {
		d.notice(ln.link, sense)
	}
	final := (c.op == block.OpFlush || c.fua) && d.noticeFailedSync(c.Err, c.flushed)
	bad := c.refused(sense)
	switch {
	case r.has(newLogin):
		q.keepForNextLink(c)
	case bad != nil && c.op == block.OpRead && c.refusal == nil && d.format.piType != pi.None:
		d.format.reread(c, bad)
		q.again.Push(c)
	case bad != nil && c.same == nil:
		q.failed(c, bad)
	case final:
		// Or every later one would fail here too.
		if r.moveFirst && q.otherPaths(c, &d.readyPaths)|q.otherPaths(c, &d.sparePaths) != 0 {
			q.abandon(ln.link, cannotServeError{answer: c.Err})
		}
		q.failed(c, c.Err)
	case r.has(notSupported) && q.doWithout(c, r):
	case r.has(lowerDepth) && ln.inFlight > 0:
		// A pause would let new commands take every place that comes free.
		ln.throttle.full(ln.inFlight)
		q.retry(c, 0)
	default:
		q.retryOrFail(c, r)
	}
}

// doWithout finds a way round what the target does not support, and reports whether there is one.
func (q *queue) doWithout(c *command, r *reaction) bool {
	switch d := q.disk; {
	case c.op == block.OpFlush && d.needsNoFlush(r):
		q.succeeded(c)
	case c.same != nil:
		q.giveUpWriteSame(c)
	case c.op == block.OpExtents:
		d.noExtents.Store(true)
		allData(c.job.req)
		q.retire(c, nil)
	case c.op == block.OpTrim: // a discard promises nothing
		q.retire(c, nil)
	case r.has(tryShortCDB) && d.format.width.shorten(&c.Task):
		q.retry(c, 0)
	default:
		return false
	}
	return true
}

func (q *queue) giveUpWriteSame(c *command) {
	c.same.givenUp.Store(true)
	q.again.Push(c)
}

func (q *queue) keepForNextLink(c *command) {
	if c.linkLosses++; c.linkLosses == 1 {
		c.lostAt = time.Now()
	}
	q.retry(c, 0)
}

// retryOrFail repeats c if the target's refusal may pass, here or on another path, or fails it.
func (q *queue) retryOrFail(c *command, r *reaction) {
	switch pause, again := c.next(r); {
	case c.same == &q.disk.writeSame.writing && r.has(storeFailed): // which is how LIO declines it, on every path
		q.giveUpWriteSame(c)
	case c.wantsOtherPath(r, again) && q.tryOtherPath(c, &q.disk.readyPaths),
		c.same == nil && c.wantsTransition(r, again) && q.tryOtherPath(c, &q.disk.sparePaths):
		c.moved()
	case again && (c.same == nil || !r.has(storeFailed)):
		q.retry(c, pause)
	case c.same != nil && writeSameFailed(c.Err):
		q.giveUpWriteSame(c)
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
	err = c.explain(q.disk.format.width.advise(&c.Task, err))
	q.disk.events.report(Event{Kind: EventCommandFailed, Err: err})
	q.retire(c, err)
}

func (q *queue) reportPI(bad *PIError, blocks int) {
	q.stats.PIErrors++
	q.stats.PIBlocksFailed += uint64(blocks)
	q.disk.events.report(Event{Kind: EventPIError, Err: bad})
}

// notice acts on what sense data from l says about the LUN as a whole. It does not block.
func (d *Disk) notice(l *link, sense scsi.Sense) {
	d.noticeLoss(sense)
	l.hear(sense)
	r := reactionTo(sense)
	switch {
	case r.has(newLogin) && r.move: // a passive port may pass the probe, so another goes first
		d.distrust(l, cannotServeError{answer: sense})
	case r.has(newLogin):
		d.distrust(l, sense)
	case r.has(probeAgain):
		d.health.announce()
	case r.has(keyInDoubt):
		d.keyring.suspect()
	case r.has(spaceLow):
		d.events.report(Event{Kind: EventSpaceLow, Err: sense})
	}
	if r.has(pollPaths) {
		d.pollPaths()
	}
}
