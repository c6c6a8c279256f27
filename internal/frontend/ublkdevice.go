package frontend

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/frontend/ublk"
	"github.com/iserctl/iserctl/internal/host/threads"
)

const (
	// removeTimeout outlasts the timer by which an older kernel notices a dead process.
	removeTimeout = 40 * time.Second
	// childTimeout is ample for a child process that does not wait for I/O.
	childTimeout = 5 * time.Second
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
	if err != nil || force {
		return removeUblk(p.ID)
	}
	// An open waits for a partition scan or a last close, which now end only with the device.
	switch err := briefly(ctx, func() error { return openInChild(path) }); {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case !errors.Is(err, errWaits):
		claim, err := claimOrphan(d, path)
		if err != nil {
			return orphanInUse(path, err)
		}
		defer claim.Close()
	case p.Path != "" || partitionsOf(path) != nil: // or else it is the scan of a first login
		return orphanInUse(path, err)
	}
	return removeUblk(p.ID)
}

var errWaits = exit.Errorf(exit.Busy, "I/O waits for it")

// briefly is for a child process that may wait for the device. That one is then left to it.
func briefly(ctx context.Context, f func() error) error {
	ctx, cancel := context.WithTimeoutCause(ctx, childTimeout, errWaits)
	defer cancel()
	return within(ctx, f)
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
		_ = e.device.Grow(size) // Size tells, and the attachment tries again
	}
	if !e.Adopt && e.device.ScansLater() {
		if err := within(e.ctx, func() error { return openInChild(e.device.Path()) }); err != nil {
			e.Warn("the partitions may appear late", "error", err)
		}
	}
	if e.device.NeedsShortTimer() {
		if err := briefly(e.ctx, func() error { return inChild(TimerCommand, e.device.Path()) }); err != nil {
			e.Warn("a takeover may be slow", "error", err)
		}
	}
	return e.device.Path(), "", nil
}

func (e *ublkExport) Size() int64 { return e.device.Size() }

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
