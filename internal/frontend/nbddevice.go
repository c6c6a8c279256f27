package frontend

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/nbd"
)

// minTakeoverWait leaves time for a restart, however short the recovery timeout.
const minTakeoverWait = 15 * time.Second

// nbdDevice serves a disk as /dev/nbdX. A Place's ID is the device's backend identifier.
type nbdDevice struct{}

func (nbdDevice) Reserve(_ context.Context, c Config) (Export, error) {
	if err := nbd.CheckKernel(); err != nil {
		return nil, deviceError(fmt.Errorf("%w; or serve the disk on a socket with --nbd-socket PATH, which needs neither the driver nor root", err))
	}
	return &deviceExport{nbdServer: nbdServer{Config: c}}, nil
}

func (nbdDevice) Find(id string) (string, error) {
	path, err := nbd.FindDevice(id)
	if errors.Is(err, nbd.ErrNoDevice) {
		err = ErrNone
	}
	return path, err
}

func (nbdDevice) HasID(path, id string) bool {
	backend, _ := deviceFile(path, "backend")
	return backend == id
}

func (nbdDevice) Claim(path string) (*os.File, error) {
	claim, err := nbd.Claim(path)
	return claim, deviceError(err)
}

func (d nbdDevice) Remove(_ context.Context, p Place, force bool) error {
	path, err := d.findOwned(p)
	if errors.Is(err, ErrNone) || force && errors.Is(err, errUnsure) {
		return nil
	} else if err != nil {
		return err
	}
	if !force {
		claim, err := claimOrphan(d, path)
		if err != nil {
			return orphanInUse(path, err)
		}
		defer claim.Close()
	}
	return deviceError(nbd.Disconnect(path))
}

type deviceExport struct {
	nbdServer
	device *nbd.Device // nil until Start has succeeded
}

func (e *deviceExport) Start(disk block.Disk) (path, owner string, err error) {
	e.serve(disk)
	attach := e.server.Attach
	if e.Adopt {
		attach = e.server.Reattach
	}
	e.device, err = attach(nbd.DeviceOptions{Path: e.Login.Device, BackendID: e.ID, DeadConnTimeout: max(e.Login.RecoveryTimeout, minTakeoverWait)})
	if err != nil {
		return "", "", deviceError(err)
	}
	go func() {
		<-e.device.Done()
		e.Lost(fmt.Errorf("%s was disconnected", e.device.Path()))
	}()
	return e.device.Path(), anonymousOwner(e.device.Path()), nil
}

func (e *deviceExport) Grow(size int64) error { return e.device.Resize(size) }

// Flush is for a signal; a logout flushes in its own process.
func (e *deviceExport) Flush(ctx context.Context) error {
	return within(ctx, func() error { return flushInChild(e.device.Path(), e.Login.SavedAs != "") })
}

func (e *deviceExport) Stop(ctx context.Context, leave bool) (err error) {
	if e.device != nil && !leave {
		err = e.device.Detach()
	}
	if e.shutdown(ctx); e.device != nil && leave && e.device.OwesFlushError() {
		err = errors.New("a flush failed, and the kernel has not heard of it yet")
	}
	return err
}

func deviceError(err error) error {
	switch {
	case errors.Is(err, nbd.ErrBusy):
		return exit.With(exit.Busy, err)
	case errors.Is(err, nbd.ErrPermission):
		return exit.With(exit.Permission, err)
	}
	return err
}
