package lun

import (
	"errors"
	"fmt"
	"time"

	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/scsi"
	"github.com/iserctl/iserctl/nbd"
	"github.com/iserctl/iserctl/pi"
)

// done takes a command back from the session and decides what becomes of it.
func (q *queue) done(c *command) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.inFlight--
	if c.Err != nil {
		q.refused(c)
	} else if err := c.verify(); err != nil || c.refusal != nil {
		q.failed(c, err)
	} else {
		q.succeeded(c)
	}
	q.pump()
}

func (q *queue) succeeded(c *command) {
	d := q.disk
	switch {
	case c.op == nbd.OpRead:
		q.stats.PIBlocksVerified += uint64(c.PI.Verified)
		q.stats.PIBlocksUnchecked += uint64(c.PI.Escaped)
	case c.op == nbd.OpFlush:
		d.cache.synced(c.covers)
	case !c.fua && d.format.mayCache():
		d.cache.written.Add(1)
	}
	q.throttle.passed()
	q.retire(c, nil)
}

// refused handles a command that the target did not call a success.
func (q *queue) refused(c *command) {
	d := q.disk
	if _, lost := errors.AsType[*iscsi.LostError](c.Err); lost {
		q.session = nil
		q.again.Push(c)
		return
	}
	sense, _ := errors.AsType[scsi.Sense](c.Err)
	d.notice(sense)
	if bad := c.refused(sense); bad != nil && c.refusal == nil {
		if c.Write || d.format.piType == pi.None {
			q.failed(c, bad)
			return
		}
		d.format.reread(c, bad)
		q.again.Push(c)
		return
	}
	if c.op == nbd.OpFlush && sense.Code == scsi.CodeInvalidOpcode && !sense.Deferred && !d.format.mode.WriteCache {
		q.succeeded(c) // it claims no cache, and knows no flush
		return
	}
	if hasStatus(c.Err, scsi.StatusTaskSetFull) && q.inFlight > 0 {
		// A pause would let new commands take every place that comes free.
		q.throttle.full(q.inFlight)
		q.again.Push(c)
		q.stats.Retries++
		return
	}
	pause, again := c.next(c.Err)
	switch {
	case !again:
		q.failed(c, c.Err)
		return
	case pause == 0 || q.failure != nil:
		q.again.Push(c)
	default:
		c.due = time.Now().Add(pause)
		q.paused = append(q.paused, c)
		signal(d.pausing)
	}
	q.stats.Retries++
}

// failed ends a command with err, and reports that.
func (q *queue) failed(c *command, err error) {
	bad, isPI := errors.AsType[*PIError](err)
	if !isPI && c.refusal != nil { // the second read did not show the values
		bad, isPI = c.refusal, true
	}
	if isPI {
		q.stats.PIErrors++
		q.disk.events.report(EventPIError, bad)
		q.retire(c, bad)
		return
	}
	err = c.explain(err)
	q.disk.events.report(EventCommandFailed, err)
	q.retire(c, err)
}

// notice acts on what sense data says about the LUN as a whole. It does not block.
func (d *Disk) notice(sense scsi.Sense) {
	switch {
	case sense.Deferred && sense.Key != scsi.KeyRecoveredError:
		d.cache.failed()
		d.events.report(EventCommandFailed, fmt.Errorf("a write failed after the target had acknowledged it: %w", sense))
	case sense.Key == scsi.KeyUnitAttention && sense.Code == scsi.CodePowerOn:
		d.cache.poweredOn()
	}
}

// signal wakes whoever waits on c, which has room for one.
func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
