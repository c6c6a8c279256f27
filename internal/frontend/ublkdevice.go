package frontend

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/frontend/ublk"
	"github.com/iserctl/iserctl/internal/host/threads"
)

const (
	// removeTimeout outlasts the timer by which an older kernel notices a dead process.
	removeTimeout = 40 * time.Second
	// openTimeout is ample for an open that does not wait for I/O.
	openTimeout = 2 * time.Second
)

// ublkDevice serves a disk as /dev/ublkbN. The kernel keeps a hash of the Place's ID.
type ublkDevice struct{}

func (ublkDevice) Reserve(ctx context.Context, c Config) (Export, error) {
	e := &ublkExport{Config: c, ctx: ctx}
	_, err := ublk.Load(ctx)
	if c.Adopt && err == nil {
		e.device, err = ublk.Adopt(c.ID)
	} else if err == nil {
		e.device, err = ublk.Add(c.ID, max(c.Login.Queues, 1))
	}
	switch {
	case err == nil:
		return e, nil
	case errors.Is(err, ublk.ErrPermission):
		err = fmt.Errorf("%w; or serve the disk on a socket with --nbd-socket PATH, which needs no root", err)
	case !c.Adopt && !errors.Is(err, ublk.ErrBusy):
		err = fmt.Errorf("%w; or leave --ublk out for a /dev/nbdX", err)
	}
	return nil, ublkError(err)
}

func (ublkDevice) Find(id string) (string, error) {
	path, err := ublk.Find(id)
	switch {
	case errors.Is(err, ublk.ErrNoDevice):
		return "", ErrNone
	case err != nil:
		return "", ublkError(fmt.Errorf("%w: %w", errCannotLook, err))
	}
	return path, nil
}

func (d ublkDevice) HasID(path, id string) bool {
	found, err := d.Find(id)
	return err == nil && found == path
}

func (ublkDevice) CheckTakeover(string) error { return nil }

func (ublkDevice) Claim(path string) (*os.File, error) {
	claim, err := ublk.Claim(path)
	return claim, ublkError(err)
}

func (d ublkDevice) Remove(ctx context.Context, p Place, force bool) error {
	path, err := d.Find(p.ID)
	if err != nil && !errors.Is(err, ErrNone) {
		return err
	}
	if err == nil && !force {
		release, err := d.claimOrphan(ctx, path)
		if err != nil {
			return fmt.Errorf("the process of %s is dead: %w, or use \"iserctl logout --force %[1]s\"", path, err)
		}
		defer release()
	}
	return removeUblk(p.ID)
}

// claimOrphan is Claim for a device that has no process. An open of it waits for a
// partition scan or a last close that is under way, and those end only with the device.
// If it has no partitions, either shows that nothing is mounted.
func (d ublkDevice) claimOrphan(ctx context.Context, path string) (release func(), err error) {
	claimed, released := make(chan error, 1), make(chan struct{})
	go func() {
		claim, err := d.Claim(path)
		if claimed <- err; err == nil {
			<-released
			claim.Close()
		}
	}()
	select {
	case err = <-claimed:
	case <-ctx.Done():
		err = context.Cause(ctx)
	case <-time.After(openTimeout):
		if partitions, _ := filepath.Glob(filepath.Join("/sys/block", filepath.Base(path), "*/partition")); partitions != nil {
			err = exit.Errorf(exit.Busy, "a partition of it waits for I/O; log in again")
		}
	}
	if err != nil {
		close(released)
		return nil, err
	}
	return func() { close(released) }, nil
}

func removeUblk(id string) error {
	ctx, cancel := context.WithTimeoutCause(context.Background(), removeTimeout,
		exit.Errorf(exit.Busy, "the kernel does not let go of the ublk device; see whether a process still has its /dev/ublkcN open"))
	defer cancel()
	return ublkError(within(ctx, func() error { return ublk.Remove(id) }))
}

type ublkExport struct {
	Config
	ctx     context.Context // ends when the attachment is asked to
	device  *ublk.Device
	started bool
}

func (e *ublkExport) Start(disk block.Disk) (path, owner string, err error) {
	threads.AddSleepers(e.device.Queues())
	if err := e.device.Start(e.ctx, disk); err != nil {
		return "", "", ublkError(err)
	}
	e.started = true
	go func() {
		if err := e.device.Wait(); err != nil {
			e.Lost(err)
		}
	}()
	if size := disk.Geometry().Size; size > e.device.Size() {
		if err := e.device.Grow(size); err != nil {
			e.Warn("the LUN has grown, but the device has not", "error", err)
		}
	}
	if !e.Adopt && e.device.ScansLater() {
		if err := within(e.ctx, func() error { return openInChild(e.device.Path()) }); err != nil {
			e.Warn("the partitions may appear late", "error", err)
		}
	}
	return e.device.Path(), "", nil
}

func (e *ublkExport) CheckTuples() error { return e.device.CheckTuples() }

func (e *ublkExport) Grow(size int64) error { return e.device.Grow(size) }

// Flush is for a signal; a logout flushes in its own process.
func (e *ublkExport) Flush(ctx context.Context) error {
	return within(ctx, func() error { return flushInChild(e.device.Path(), e.Login.SavedAs != "") })
}

func (e *ublkExport) Stop(ctx context.Context, leave bool) error {
	if leave = leave && (e.started || e.Adopt); leave {
		ctx, cancel := context.WithTimeout(ctx, clientTimeout)
		defer cancel()
		e.device.Drain(ctx)
	}
	if e.device.Close(); leave {
		return nil
	}
	return removeUblk(e.ID)
}

func ublkError(err error) error {
	switch {
	case errors.Is(err, ublk.ErrBusy):
		return exit.With(exit.Busy, err)
	case errors.Is(err, ublk.ErrPermission), errors.Is(err, ublk.ErrForbidden):
		return exit.With(exit.Permission, err)
	}
	return err
}
