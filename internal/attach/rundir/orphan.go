package rundir

import (
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/iserctl/iserctl/internal/attach/record"
	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/frontend"
)

// RemoveOrphans takes away the device or the socket that the attachment's last process
// left when it died. The caller holds the lock.
func (files Files) RemoveOrphans(ctx context.Context, force bool) error {
	r, err := files.Load()
	switch {
	case errors.Is(err, fs.ErrNotExist): // the record comes before either
		return nil
	case errors.Is(err, record.ErrNewer) && !force:
		return fmt.Errorf("%w; use that version, or \"iserctl logout --force\" with the URL", err)
	}
	if err := files.rescueSessions(r); err != nil && !force {
		return err
	}
	return files.RemoveExport(ctx, r, force)
}

// RemoveExport takes away the device or the socket that r names. Where r is lost,
// the kernel still knows which device it was.
func (files Files) RemoveExport(ctx context.Context, r record.Record, force bool) (err error) {
	if r.Frontend == "" {
		if r.Frontend, _, err = frontend.Search(files.ID()); errors.Is(err, frontend.ErrNone) {
			return nil
		} else if err != nil {
			return err
		}
	}
	return r.Frontend.Frontend().Remove(ctx, files.Place(r), force)
}

// CleanUp removes what a dead process left.
func (files Files) CleanUp(ctx context.Context, force bool) error {
	l, err := files.TryLock()
	if errors.Is(err, ErrLocked) {
		return exit.Errorf(exit.Busy, "a process still holds %s; try again", files.LockPath())
	} else if err != nil {
		return err
	}
	if err = files.RemoveOrphans(ctx, force); err == nil {
		err = files.clear()
	}
	return errors.Join(err, l.Release())
}
