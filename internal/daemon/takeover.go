package daemon

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/iserctl/iserctl/internal/exit"
	"github.com/iserctl/iserctl/iscsi/lun"
	"github.com/iserctl/iserctl/nbd"
)

// inherit returns the record of the slot's last process if opts is to take its
// disk over. Otherwise it removes what that process left, and returns nil.
// The caller holds the lock.
func (s slot) inherit(ctx context.Context, opts *Options) (*record, error) {
	r, err := s.load()
	if errors.Is(err, fs.ErrNotExist) && opts.Socket == "" {
		// The runtime folder may have been emptied under a device.
		if err = s.disconnectOrphan(false); err != nil {
			// Without a record, logout would not find the device.
			path, _ := nbd.FindDevice(s.backendID())
			err = errors.Join(err, s.save(record{Version: recordVersion, Status: Status{URL: opts.URL.String(), Device: path}}))
		}
		return nil, err
	}
	if err != nil || r.BlockSize == 0 { // nothing says which volume it had
		return nil, s.removeOrphans(ctx, false)
	}
	differences := opts.differences(r)
	if opts.isService() { // the record may have been edited, and a mounted disk must not wait for that to be undone
		differences = slices.DeleteFunc(differences, r.canChange)
	}
	if r.IsSocket {
		if err := s.removeOrphanSocket(ctx, r.Device); err != nil || len(differences) > 0 {
			return nil, err
		}
		return &r, nil
	}
	switch _, err := nbd.FindDevice(s.backendID()); {
	case errors.Is(err, nbd.ErrNoDevice):
		return nil, s.disconnectOrphan(false) // there is one if the kernel has no backend identifier
	case err != nil:
		return nil, err
	case len(differences) > 0:
		return nil, exit.Errorf(exit.LoggedIn, "the process of %s is dead, and this login differs from its own in %s; "+
			"repeat that one to take the device over, or log out first", r.Device, strings.Join(differences, ", "))
	}
	return &r, nil
}

// canChange reports whether a takeover is safe although it differs in that option.
func (r *record) canChange(option string) bool {
	switch option {
	case "--nbd-socket", "--device", "--pi", "--read-only", "force_usn":
		return false
	case "--initiator-name", "--queues", "--portal": // only the same sessions fence the old ones
		return r.Fenced
	}
	return true
}

// describe copies into the record what a listing or a takeover needs of info.
func (r *record) describe(info lun.Info) {
	r.PIType, r.PIFormat = info.PIType, info.FormattedPI
	r.Size, r.BlockSize, r.ReadOnly = info.Size, info.BlockSize, info.ReadOnly
	r.Identity, r.Serial = info.Identity, info.Serial
	r.legacy = legacyOf(info)
}

func legacyOf(info lun.Info) legacy {
	return legacy{info.WriteCache, info.WritesLost, info.Fenced, info.Portal, info.PortalGroup}
}

// resume is the reverse of describe. It returns nil for a nil record.
func (r *record) resume() *lun.Info {
	if r == nil {
		return nil
	}
	return &lun.Info{
		PIType: r.PIType, Size: r.Size, BlockSize: r.BlockSize, ReadOnly: r.ReadOnly,
		Identity: r.Identity, Serial: r.Serial,
		WriteCache: r.WriteCache, WritesLost: r.WritesLost, Fenced: r.Fenced, Portal: r.Portal, PortalGroup: r.PortalGroup,
	}
}

// takeoverFailed says what a failed takeover has left.
func takeoverFailed(r *record, err error) error {
	return fmt.Errorf("take over %s: %w; it stays as it was, until another login or \"iserctl logout %[1]s\"", r.Device, err)
}

// keepRecordCurrent saves what a takeover must know as soon as it changes.
func (a *attachment) keepRecordCurrent() {
	r, disk := a.snapshot()
	now := legacyOf(disk.Info())
	if now == r.legacy {
		return
	}
	a.update(func() { a.record.legacy = now })
	r.legacy = now
	if err := a.slot.save(r); err != nil {
		a.log.WithError(err).Warn("the record is out of date")
	}
}

// amendHeritage changes the record of the last process while the takeover is under way.
func (a *attachment) amendHeritage(change func(*legacy)) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.heritage == nil || a.disk != nil && a.record.State != Starting {
		return nil
	}
	old := a.heritage.legacy
	if change(&a.heritage.legacy); a.heritage.legacy == old {
		return nil
	}
	return a.slot.save(*a.heritage)
}
