package daemon

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"sync"

	"github.com/sirupsen/logrus"

	"github.com/iserctl/iserctl/internal/attach/record"
	"github.com/iserctl/iserctl/internal/attach/rundir"
	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/connect/option"
	"github.com/iserctl/iserctl/internal/frontend"
	"github.com/iserctl/iserctl/iscsi/lun"
)

// attachment is one LUN and its export. The goroutine in Serve owns it; the
// control socket's goroutines and the resizer's use only ending and resizer, the
// fields under mu, and what was set before the record said Running.
type attachment struct {
	opts    *option.Login
	isid    [6]byte
	console io.Writer // gets a copy of the log, or is nil
	files   rundir.Files
	keeper  *rundir.Keeper
	log     *logrus.Logger
	ending  *ending
	resizer resizer
	export  frontend.Export
	// These hold a socket's clients: from the last program, and for the next.
	incoming *frontend.Parcel
	outgoing frontend.Parcel
	// predecessor is the record of the process that this one takes over from, or nil.
	predecessor *record.Record
	// replaced is that of a dead process whose socket had other options, or nil.
	replaced     *record.Record
	sessionsPath string // of the session file, once it is written
	served       bool   // the start succeeded, and its caller knows

	saving   sync.Mutex // keeps the saves of the record in order
	mu       sync.Mutex
	tookOver bool // the record is no longer the predecessor's, whose WriteState is under mu too
	record   record.Record
	disk     *lun.Disk
}

func newRecord(files rundir.Files, o *option.Login, isid [6]byte) record.Record {
	kind, path := o.Frontend()
	if frontend.Kind(kind).IsDevice() { // it is not ours yet
		path = ""
	}
	return record.Record{
		Version: record.Version,
		Status: record.Status{
			URL: o.URL.String(), Device: path, Frontend: frontend.Kind(kind), PID: os.Getpid(), State: record.Starting, Provider: o.Provider,
			PIMode: o.PI, InitiatorName: o.InitiatorName, ISID: fmt.Sprintf("%x", isid), Log: files.LogPath(),
			Queues: max(o.Queues, 1), PathPolicy: cmp.Or(o.PathPolicy, connect.PathFailover),
		},
		SavedAs:       o.SavedAs,
		IsSocket:      o.SocketPath() != nil,
		AskedReadOnly: o.ReadOnly,
		Settings:      o.Settings(),
	}
}

func (a *attachment) update(change func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	change()
}

// snapshot returns the record as it is now, and the disk, which is nil at first.
func (a *attachment) snapshot() (record.Record, *lun.Disk) {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.record, a.disk
}

// onChange saves what a takeover must know as soon as it changes.
func (a *attachment) onChange(info lun.Info) {
	a.resizer.wake()
	err := a.amend(func() {
		now := record.WriteStateOf(info)
		loggedIn := a.record.Portal == "" && now.Portal != ""
		// A loss that the Disk's last flush takes has reached no client.
		now.WritesLost = now.WritesLost || a.record.WritesLost && a.record.State == record.Stopping
		a.record.WriteState = now
		// The target tells it once, even to a takeover that then fails. Only one that
		// has just got through its login knows better.
		if last := cmp.Or(a.predecessor, a.replaced); last != nil && (now.WritesLost || loggedIn) {
			last.WritesLost = now.WritesLost
		}
	})
	if err != nil {
		a.log.WithError(err).Warn("the record is out of date")
	}
}

// amend makes a change under a.mu, and saves the record. Until a takeover has
// succeeded, that is the record of the last process.
func (a *attachment) amend(change func()) error {
	a.saving.Lock()
	defer a.saving.Unlock()
	a.mu.Lock()
	change()
	r := a.record
	if a.predecessor != nil && !a.tookOver {
		r = *a.predecessor
	}
	a.mu.Unlock()
	if err := a.keeper.Save(r); err != nil {
		return fmt.Errorf("save the attachment's record: %w", err)
	}
	return nil
}
