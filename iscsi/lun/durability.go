package lun

import "github.com/iserctl/iserctl/block"

// verdict is what becomes of a request whose commands have all ended.
type verdict uint8

const (
	giveBack   verdict = iota // it has kept its promise, or has an error already
	writeAgain                // a part of it may have been lost with the target's cache
	flushFirst                // it has FUA, and is not durable yet
	failAsLost                // writes may be gone, and its owner must hear of that
)

// judge decides whether j may be acknowledged. The caller holds the queue's mutex.
func (d *Disk) judge(j *job) verdict {
	switch {
	case j.req.Op == block.OpFlush && (j.err == nil || d.lostCacheDuring(j)):
		return d.judgeFlush(j)
	case j.err != nil, onlyLooks(j.req.Op):
		return giveBack
	}
	return d.judgeWrite(j)
}

// judgeFlush fails a flush that cannot vouch for every write before it: its owner
// has yet to hear of a loss, or there was one while it ran. It counts as having told
// the owner, so each flush is judged once.
func (d *Disk) judgeFlush(j *job) verdict {
	if d.takeLoss(j.req.Owner) || d.lostCacheDuring(j) {
		return failAsLost
	}
	return giveBack
}

// judgeWrite judges a write, a trim or a zeroing. If the cache was lost meanwhile,
// the parts that were acknowledged before that may be among what is gone. If a sync failed
// meanwhile, that may have been for a part which was not acknowledged yet.
func (d *Disk) judgeWrite(j *job) verdict {
	switch lost := d.lostCacheDuring(j) || d.cache.failedSyncs.Load() != j.failedSyncs; {
	case lost && j.repeats < maxLosses:
		return writeAgain
	case lost:
		return failAsLost
	case j.req.FUA && !d.isDurable(j):
		return flushFirst
	}
	return giveBack
}

func (d *Disk) lostCacheDuring(j *job) bool { return d.cache.losses.Load() != j.cacheLosses }

// isDurable reports whether the last commands of a job with FUA have made it so. Of
// those that change blocks only WRITE has an FUA bit, and not every LUN takes it.
func (d *Disk) isDurable(j *job) bool {
	return j.op == block.OpFlush || j.op == block.OpWrite && d.format.mode.FUA
}

// takeLoss reports whether a flush must fail.
func (d *Disk) takeLoss(owner block.Owner) bool {
	lost, news := d.cache.takeLoss(owner)
	if news {
		d.changes.note()
	}
	return lost
}
