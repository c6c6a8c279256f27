package attach

import (
	"context"
	"errors"
	"io/fs"
	"path/filepath"
	"slices"

	"github.com/iserctl/iserctl/internal/attach/record"
	"github.com/iserctl/iserctl/internal/attach/rundir"
	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/base/safefile"
	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/connect/option"
)

// Find returns the first attachment that Match does. What a user typed goes to
// boot.Site.Find instead, which knows the saved attachments too.
func Find(ctx context.Context, d rundir.Dir, name string) (Entry, error) {
	entries, err := Match(ctx, d, name)
	if err != nil {
		return Entry{}, err
	}
	return entries[0], nil
}

// Match returns the attachments that have name as their device, a link to it, their socket,
// their URL or the saved name that they serve, and fails if there is none. For a URL
// it looks at no other attachment.
func Match(ctx context.Context, d rundir.Dir, name string) (entries []Entry, err error) {
	if connect.IsURL(name) {
		var u connect.URL
		if u, err = option.ParseURL(name); err != nil {
			return nil, err
		}
		name = u.String()
		entries, err = matchURL(ctx, d, u)
	} else {
		entries, err = matchName(ctx, d, name)
	}
	if err == nil && len(entries) == 0 {
		err = exit.Errorf(exit.NoSession, "%s is not attached; \"iserctl list\" shows what is (in %s)", name, d)
	}
	return entries, err
}

func matchURL(ctx context.Context, d rundir.Dir, u connect.URL) ([]Entry, error) {
	d, err := d.Resolve()
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return inspectAll(ctx, []rundir.Files{d.Of(u)}), nil
}

func matchName(ctx context.Context, d rundir.Dir, name string) ([]Entry, error) {
	path, err := filepath.Abs(name)
	if err != nil {
		return nil, err
	}
	all, err := List(ctx, d)
	if err != nil {
		return nil, err
	}
	entries := slices.DeleteFunc(all, func(e Entry) bool {
		return (e.Device == "" || !safefile.SamePath(e.Device, path)) && (e.SavedAs == "" || e.SavedAs != name)
	})
	// The path of a dead attachment may have gone to a live one since.
	if slices.ContainsFunc(entries, func(e Entry) bool { return e.State != record.Dead }) {
		entries = slices.DeleteFunc(entries, func(e Entry) bool { return e.State == record.Dead })
	}
	return entries, nil
}

// KeptOptions returns the options that worked, with their secrets, if e serves a saved attachment.
func (e Entry) KeptOptions() (opts option.Login, ok bool) {
	opts, err := e.files.KeptOptions()
	return opts, err == nil && e.SavedAs != ""
}
