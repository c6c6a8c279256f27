package lun

import (
	"fmt"
	"time"
)

// Two initiators with one name and ISID end each other's session with every login.
// The target tells neither of them why, so only the pattern shows it.
const (
	// shortSession outlasts the other's pause between two logins.
	shortSession = 2 * time.Second
	// flapsToReport is how many short sessions in a row are no accident.
	flapsToReport = 4
)

// flaps counts the sessions that ended so. It belongs to whoever finds the next link.
type flaps struct {
	short int
	told  time.Time
}

// sessionLost notes that a session whose login ended at born was cut off.
func (d *Disk) sessionLost(p *path, born time.Time) {
	r := &d.recovery.flaps
	if r.short++; time.Since(born) > shortSession {
		r.short = 0
	}
	if r.short < flapsToReport || time.Since(r.told) < time.Minute {
		return
	}
	r.told = time.Now()
	d.events.report(Event{Kind: EventSessionContested, Portal: p.Portal, Err: fmt.Errorf(
		"%d sessions in a row were ended right after their login, as happens when another host or container logs in as %s with ISID %x too",
		r.short, d.cfg.Session.InitiatorName, d.cfg.Session.ISID)})
}
