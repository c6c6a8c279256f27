package lun

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/iserctl/iserctl/iscsi/scsi"
)

// "Power on occurred" is the evidence that a target has lost its cache. But some
// targets say it to every new session, and from them it is evidence of nothing.

// isAlwaysPoweredOn knows the vendors of FreeBSD's target, which raises that unit
// attention for an initiator whenever its session ends.
func isAlwaysPoweredOn(vendor string) bool {
	return slices.Contains([]string{"FREEBSD", "FREENAS", "TRUENAS"}, strings.ToUpper(vendor))
}

// vendor returns the LUN's, even if the probe of l has not come that far.
func (d *Disk) vendor(l *link) string { return cmp.Or(l.found.inquiry.Vendor, d.Info().Vendor) }

// firstAnswer is how a LUN answers the first command of a session.
type firstAnswer struct {
	heard     bool // that command has been answered
	powerOn   bool
	onPowerOn func()
}

// hear takes the target's answer to a command, and reports whether that was a
// power-on in the first answer.
func (a *firstAnswer) hear(op scsi.Opcode, sense scsi.Sense) bool {
	if a == nil || a.heard {
		return false
	}
	// These two pass a unit attention by (SAM-5, 5.14).
	a.heard = op != scsi.OpInquiry && op != scsi.OpReportLUNs
	if isPowerOn(sense) {
		a.powerOn = true
		a.onPowerOn()
	}
	return isPowerOn(sense)
}

func isPowerOn(sense scsi.Sense) bool { return reactionTo(sense).has(cacheLost) }

// powerOnReporting is what a target has shown of when it reports a power-on.
type powerOnReporting uint8

const (
	reportingUnknown    powerOnReporting = iota // every session so far was told of a power-on
	reportsEverySession                         // also one that followed another at once
	reportsOnce                                 // some session was not
)

// suspectLoss has Info tell of a loss until the power-on is judged. The target will
// not repeat it to a takeover, should this process die first.
func (d *Disk) suspectLoss(l *link) {
	if d.cache.dirty() && d.recovery.reporting != reportsEverySession && !isAlwaysPoweredOn(d.vendor(l)) {
		d.cache.setSuspected(true)
		d.changes.tell()
	}
}

func (d *Disk) endSuspicion() {
	if d.cache.setSuspected(false) {
		d.changes.note()
	}
}

// judgePowerOn decides what a first answer says about the cache. It reports whether that takes
// a second session: a real power-on is told once, and a false one again. Only
// the owner of d.recovery calls it.
func (d *Disk) judgePowerOn(a firstAnswer, vendor string, mayRepeat bool) (repeat bool) {
	switch {
	case !a.powerOn:
		if a.heard {
			d.recovery.reporting = reportsOnce
		}
	case isAlwaysPoweredOn(vendor), d.recovery.reporting == reportsEverySession:
	case d.recovery.reporting == reportingUnknown && mayRepeat && d.cache.dirty():
		return true
	default:
		d.poweredOn()
	}
	return false
}

// judgeRepeatedLogin takes the first answer of the second session that judgePowerOn has asked for.
func (d *Disk) judgeRepeatedLogin(a firstAnswer, vendor string) {
	if a.powerOn {
		d.recovery.reporting = reportsEverySession
		return
	}
	d.judgePowerOn(a, vendor, false)
	d.poweredOn()
}

// poweredOn acts on evidence that the target's cache is gone.
func (d *Disk) poweredOn() {
	if d.cache.poweredOn() {
		d.lostWrites(fmt.Errorf("some writes were not flushed yet: %w", scsi.Sense{Key: scsi.KeyUnitAttention, Code: scsi.CodePowerOn}))
	}
}

// noticeLoss acts on sense data that says that acknowledged writes may be gone. It does not block.
func (d *Disk) noticeLoss(sense scsi.Sense) {
	switch {
	case reactionTo(sense).has(writeLost):
		d.cache.failed()
		d.lostWrites(fmt.Errorf("a write failed after the target had acknowledged it: %w", sense))
	case isPowerOn(sense):
		d.poweredOn()
	}
}

// noticeFailedSync acts on the error of a flush or of a write with FUA, before which cache.flushed
// stood at flushed. It reports whether writes are lost, so that the command must not be repeated.
//
// tgt and LIO answer like this when fsync fails. Linux tells them of that once for the whole file,
// so any other flush succeeds although the writes are gone, even one that has overtaken this command.
func (d *Disk) noticeFailedSync(err error, flushed uint64) bool {
	if !reactionTo(err).has(storeFailed) {
		return false
	}
	d.cache.failedSyncs.Add(1) // first, so that each write is either counted below or sent again
	lost := d.cache.written.Load() != flushed
	if lost {
		d.cache.failed()
		d.lostWrites(fmt.Errorf("the target could not flush its cache: %w", err))
	}
	return lost
}

// needsNoFlush reports whether a flush that the LUN has called illegal counts as done.
// Linux sends none unless the LUN says that its write cache is on.
func (d *Disk) needsNoFlush(r *reaction) bool {
	return !d.cache.volatile.Load() || r.has(tryShortCDB) && !d.cache.shown.Load()
}

// persistLoss is noticeLoss for a caller that can wait. A target tells of a loss once,
// so Config.Changed has it before the next command shows that it was heard.
func (d *Disk) persistLoss(sense scsi.Sense) {
	before := d.cache.losses.Load()
	if d.noticeLoss(sense); d.cache.losses.Load() != before {
		d.changes.tell()
	}
}

func (d *Disk) lostWrites(why error) {
	d.changes.note()
	d.events.report(Event{Kind: EventWritesLost, Err: why})
}
