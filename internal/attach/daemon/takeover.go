package daemon

import (
	"context"
	"encoding/hex"
	"errors"
	"io/fs"
	"slices"

	"github.com/iserctl/iserctl/internal/attach/record"
	"github.com/iserctl/iserctl/internal/attach/rundir"
	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/connect/option"
	"github.com/iserctl/iserctl/internal/frontend"
	"github.com/iserctl/iserctl/iscsi/lun"
)

// inherit returns the record of the attachment's last process if opts is to take its
// disk over. Otherwise it removes what that process left, and returns nil.
// The caller holds the lock.
func inherit(ctx context.Context, files rundir.Files, opts *option.Login) (*record.Record, error) {
	r, err := files.Load()
	if errors.Is(err, fs.ErrNotExist) && frontend.KindOf(opts).IsDevice() {
		// The runtime folder may have been emptied under a device.
		if err = files.RemoveExport(ctx, r, false); err != nil {
			// Without a record, logout would not find the device.
			kind, path, _ := frontend.Search(files.ID())
			err = errors.Join(err, files.Save(record.Record{Version: record.Version, Status: record.Status{URL: opts.URL.String(), Device: path, Frontend: kind}}))
		}
		return nil, err
	}
	if _, noISID := connect.ParseISID(r.ISID); err != nil || noISID != nil || r.BlockSize == 0 { // nothing says which volume it had
		return nil, files.RemoveOrphans(ctx, false)
	}
	differences := opts.Differences(r.Attached())
	if opts.SavedAs != "" { // the saved attachment may have been edited, and a mounted disk must not wait for that to be undone
		differences = slices.DeleteFunc(differences, r.CanChange)
	}
	device, isDevice := r.Frontend.Device()
	if !isDevice {
		if len(differences) > 0 {
			return nil, files.RemoveOrphans(ctx, false)
		}
		return &r, files.RemoveExport(ctx, r, false)
	}
	switch _, err := device.Find(files.ID()); {
	case errors.Is(err, frontend.ErrNone):
		return nil, files.RemoveOrphans(ctx, false) // there is a device if the kernel has no backend identifier
	case err != nil:
		return nil, err
	case len(differences) > 0:
		return nil, exit.Errorf(exit.LoggedIn, "the process of %s is dead, and this login differs from its own in %s; "+
			"repeat that one to take the device over (\"iserctl doctor\" shows it), or log out first", r.Device, differences)
	}
	return &r, nil
}

// logIn opens the LUN, as a takeover from was if that is set. The clients of a
// socket come back whatever its options are now, so lost writes follow the volume.
func (a *attachment) logIn(was *lun.Info) (*lun.Disk, error) {
	o := a.opts.Options
	o.ISID = hex.EncodeToString(a.isid[:])
	hooks := connect.Hooks{Resume: was, Events: a.onEvent, Changed: a.onChange, Transition: true}
	if a.replaced != nil {
		hooks.Resume = a.replaced.Resume()
		hooks.Resume.Fenced = true // its session file sees to that
		if disk, err := option.Open(a.ending.asked, o, hooks); !errors.Is(err, lun.ErrDifferentLUN) {
			return disk, err
		}
		hooks.Resume = nil
	}
	return option.Open(a.ending.asked, o, hooks)
}
