package lun

import (
	"errors"
	"fmt"

	"github.com/iserctl/iserctl/block"
)

// StopRecovery makes the Disk's first link its last: once that has ended, all I/O fails with
// block.ErrTransport. So a [Disk.Fence] of its sessions, from any process, stops its writes for
// good. It fails if the first link has ended already.
func (d *Disk) StopRecovery() error {
	d.recoveryStopped.Store(true)
	// The supervisor changes the state before it looks, and counts a new link before it uses it.
	if d.State() != Running || d.reconnects.Load() > 0 {
		return kindError{errors.New("the connection was lost"), block.ErrTransport}
	}
	return nil
}

// giveUp fails all I/O until the next link, if there is to be one.
func (d *Disk) giveUp(cause error) {
	err := fmt.Errorf("there is no connection to the target: %w", cause)
	d.fail(Failed, kindError{err, block.ErrTransport})
	d.events.report(Event{Kind: EventGaveUp, Err: err})
}
