package repair

import (
	"context"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/iserctl/iserctl/internal/attach"
	"github.com/iserctl/iserctl/internal/attach/control"
	"github.com/iserctl/iserctl/internal/attach/record"
	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/base/poll"
	"github.com/iserctl/iserctl/internal/host/kerneldisk"
	"github.com/iserctl/iserctl/internal/host/udev"
	"github.com/iserctl/iserctl/pi"
)

// settleTimeout is how long a repair waits for a login or a logout of the LUN.
const settleTimeout = time.Minute

// attachment returns the attachment through which to write, or nil if nothing on this host has the LUN.
func (r *Route) attachment(ctx context.Context) (e *attach.Entry, err error) {
	var all []attach.Entry
	settled := poll.Until(ctx, settleTimeout, func() bool {
		all, err = r.attachments(ctx)
		return err != nil || !slices.ContainsFunc(all, func(e attach.Entry) bool { return e.State == record.Starting || e.State == record.Stopping })
	})
	switch {
	case ctx.Err() != nil:
		return nil, context.Cause(ctx)
	case err != nil:
		return nil, err
	case !settled:
		return nil, exit.Errorf(exit.Timeout, "a login or logout of this LUN is still under way; try again")
	}
	if other := r.otherDevice(os.DirFS("/"), all); other != "" {
		return nil, exit.Errorf(exit.Busy, "this host has the LUN as %s too, whose writes a repair cannot hold back; "+
			"if that is root's attachment, use sudo, and otherwise log out there first", other)
	}
	return choose(all)
}

// attachments returns those that have the volume, or are about to.
func (r *Route) attachments(ctx context.Context) (found []attach.Entry, err error) {
	dir, err := r.dir.Create()
	if err != nil {
		return nil, err
	}
	own := dir.Of(r.opts.URL)
	own.IsTaken() // a process whose files were deleted puts them back
	all, err := dir.All()
	concerns := func(s *record.Record) bool {
		theirs := VolumeIn(&s.Status).through(s.Routes())
		return r.volume.mayBe(theirs) || s.BlockSize == 0 && r.volume.hasNameOf(theirs)
	}
	for _, files := range all {
		// The records spare the processes of other disks the question. That of a takeover also knows the volume first.
		stored, unread := files.Load()
		if unread == nil && !concerns(&stored) {
			continue
		}
		e, _ := attach.Inspect(ctx, files, control.AskTimeout)
		if e.State != "" && (concerns(&e.Record) || e.BlockSize == 0 && (unread == nil || files == own)) {
			found = append(found, e)
		}
	}
	return found, err
}

// choose picks the one attachment that can write. Its hold would mean nothing to a second one.
func choose(all []attach.Entry) (*attach.Entry, error) {
	writers := slices.DeleteFunc(slices.Clone(all), func(e attach.Entry) bool { return e.ReadOnly })
	switch {
	case len(all) == 0:
		return nil, nil
	case len(writers) == 0:
		return nil, exit.Errorf(exit.Busy, "the LUN is attached read-only as %s, and a repair must go through that attachment; "+
			"log out first, or log in without --read-only", all[0].Name())
	case len(writers) > 1:
		return nil, exit.Errorf(exit.Busy, "the LUN is attached as both %s and %s, and a repair can hold back the writes of only one; log out of the other first",
			writers[0].Name(), writers[1].Name())
	case !writers[0].State.Serves():
		return nil, writers[0].Unreachable(writers[0].State)
	case writers[0].PIType == pi.None:
		return nil, exit.Errorf(exit.Busy, "the LUN is attached without PI as %s, which cannot write the stored tuples back; "+
			"log out first, or log in again with PI", writers[0].Name())
	}
	return &writers[0], nil
}

// otherDevice returns a block device that is the LUN and none of ours: one of the
// kernel's initiator, or of an attachment in another runtime folder.
func (r *Route) otherDevice(root fs.FS, ours []attach.Entry) string {
	sysfs, _ := fs.Sub(root, "sys")
	if held := kerneldisk.Find(sysfs, r.opts.URL.Target, r.info); held != nil {
		return held[0]
	}
	link, err := fs.ReadLink(root, "dev/disk/by-id/"+udev.NamesOf(udev.LUN{Identity: r.info.Identity}).ID)
	if err != nil || !r.volume.isUnique() {
		return ""
	}
	device := "/dev/" + path.Base(link)
	sectors, err := fs.ReadFile(sysfs, path.Join("class/block", path.Base(link), "size"))
	if err != nil || strings.TrimSpace(string(sectors)) == "0" || // the link has outlived its disk
		slices.ContainsFunc(ours, func(e attach.Entry) bool { return e.Device == device }) {
		return ""
	}
	return device
}
