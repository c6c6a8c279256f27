package lun

import (
	"time"

	"github.com/iserctl/iserctl/iscsi"
)

// supervise is the Disk's one goroutine. It owns the timers and watches the session.
func (d *Disk) supervise() {
	defer close(d.stopped)
	var resume <-chan time.Time
	for ended := d.session.Done(); ; {
		select {
		case <-d.stop:
			return
		case <-d.pausing:
			if resume == nil {
				resume = time.After(firstPause)
			}
		case now := <-resume:
			if resume = nil; d.queue.resume(now) {
				signal(d.pausing)
			}
		case <-ended:
			ended = nil
			lost := &iscsi.LostError{Cause: d.session.Err()}
			d.state.Store(uint32(Failed))
			d.events.report(EventConnectionLost, lost)
			d.queue.fail(lost)
		}
	}
}
