package daemon

import (
	"context"
	"path/filepath"

	"github.com/iserctl/iserctl/internal/attach/record"
	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/frontend"
	"github.com/iserctl/iserctl/internal/host/pressure"
	"github.com/iserctl/iserctl/internal/host/udev"
	"github.com/iserctl/iserctl/iscsi/lun"
)

// start builds the attachment from the bottom up. After an error, stop takes down what it has built.
func (a *attachment) start() error {
	ctx := a.ending.asked
	was := a.predecessor.Resume()
	// A record comes first, so that whatever a crash leaves can be found.
	err := a.amend(func() {
		if a.predecessor != nil {
			a.record.Device, a.predecessor.Fenced, a.predecessor.Flushed = a.predecessor.Device, false, false
		}
	})
	// The old record names the same volume, and a full folder is no reason to drop a disk that is in use.
	if err != nil && (was == nil || was.Fenced) {
		return err
	}
	if err := a.reserve(ctx); err != nil {
		return err
	}
	disk, err := a.logInForClients(was)
	if err != nil {
		return err
	}
	info := disk.Info()
	a.update(func() { a.disk = disk })
	if err := a.admit(info); err != nil {
		return err
	}
	path, owner, err := a.open(disk)
	if err != nil {
		return err
	}
	if a.opts.SavedAs != "" {
		if err := a.keeper.KeepOptions(a.opts); err != nil {
			a.log.WithError(err).Warn("a takeover will depend on the saved attachment")
		}
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	kept := a.sessionsPath != "" && filepath.Dir(a.sessionsPath) != string(a.files.Dir())
	adapterPath := a.adapterPath(ctx, info)
	err = a.amend(func() {
		r := &a.record
		r.State, r.Device, r.Transport, r.SessionsKept = record.Running, path, info.Transport, kept
		r.Registration, r.Depth, r.MaxTransfer = connect.Registration(info.Transport), info.Depth, info.MaxTransfer
		r.KeyWarning = info.KeyWarning
		r.Describe(info)
		r.AdapterPath = adapterPath
		if sized, ok := a.export.(frontend.Sized); ok {
			r.Size = sized.Size()
		}
		r.NotePIStart(a.export)
		r.DeviceOwner, a.tookOver = owner, true
	})
	switch {
	case err != nil && a.predecessor == nil:
		return err
	case err != nil:
		a.log.WithError(err).Warn("the record is out of date")
	case frontend.KindOf(a.opts).IsDevice() && a.predecessor == nil: // udev saw the device before the record said what it is
		if err := udev.Announce(ctx, path); err != nil {
			a.log.WithError(err).Warn("the links under /dev/disk, and volumes on the disk, may be late or missing")
		}
	}
	return nil
}

// adapterPath stays the same for as long as the device does, and so do the links that are made of it.
func (a *attachment) adapterPath(ctx context.Context, info lun.Info) string {
	switch {
	case !frontend.KindOf(a.opts).IsDevice():
		return ""
	case a.predecessor != nil:
		return a.predecessor.AdapterPath
	}
	return udev.AdapterPath("/sys", connect.Adapter(ctx, a.opts.URL, info.Transport))
}

// open lets I/O in, once no older write can land and the next login can tell the same.
func (a *attachment) open(disk *lun.Disk) (path, owner string, err error) {
	r, _ := a.snapshot()
	r.Describe(disk.Info())
	done, err := a.fenceEarlier(a.ending.asked, disk)
	if err != nil {
		return "", "", err
	}
	if a.predecessor == nil {
		a.keepSessions(r, done)
	}
	// A takeover has its record meanwhile, and the state folder may lie on the waiting device.
	if path, owner, err = a.export.Start(disk); err == nil && a.predecessor != nil {
		a.keepSessions(r, done)
	}
	return path, owner, err
}

func (a *attachment) reserve(ctx context.Context) (err error) {
	kind := frontend.KindOf(a.opts)
	a.export, err = kind.Frontend().Reserve(ctx, frontend.Config{
		Place: a.files.Place(record.Record{}), Login: a.opts, Adopt: a.predecessor != nil, Parcel: a.incoming, Keep: a.keeper.Add, Lost: a.ending.ask,
		Warn: func(message, field string, value error) { a.log.WithField(field, value).Warn(message) },
	})
	if err == nil && kind.IsDevice() {
		if unsafe := pressure.Pin(); unsafe != nil {
			a.log.WithError(unsafe).Warn("the disk can hang when memory is short")
		}
	}
	return err
}
