package daemon

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/connect/option"
	"github.com/iserctl/iserctl/nbd"
)

// backendID marks the slot's kernel device. Device numbers are reused, so
// this, and not the record, says which device a dead process left.
func (s slot) backendID() string {
	sum := sha256.Sum256([]byte(s))
	return fmt.Sprintf("iserctl-%x", sum[:16])
}

// deviceExport serves a disk as /dev/nbdX.
type deviceExport struct {
	options nbd.DeviceOptions
	adopt   bool // the device exists, and its last server is gone
	unmount bool // before a flush
	device  *nbd.Device
}

// minTakeoverWait leaves time for a restart, however short the recovery timeout.
const minTakeoverWait = 15 * time.Second

func reserveDevice(s slot, opts *option.Login, adopt bool) (*deviceExport, error) {
	if err := nbd.CheckKernel(); err != nil {
		return nil, deviceError(fmt.Errorf("%w; or serve the disk on a socket with --nbd-socket PATH, which needs neither the driver nor root", err))
	}
	return &deviceExport{adopt: adopt, unmount: opts.SavedAs != "", options: nbd.DeviceOptions{
		Path: opts.Device, BackendID: s.backendID(), DeadConnTimeout: max(opts.RecoveryTimeout, minTakeoverWait),
	}}, nil
}

func (d *deviceExport) start(server *nbd.Server, lost func(error)) (path string, err error) {
	attach := server.Attach
	if d.adopt {
		attach = server.Reattach
	}
	if d.device, err = attach(d.options); err != nil {
		return "", deviceError(err)
	}
	go func() {
		<-d.device.Done()
		lost(fmt.Errorf("%s was disconnected", d.device.Path()))
	}()
	return d.device.Path(), nil
}

// flush is for a signal; a logout flushes in its own process.
func (d *deviceExport) flush(ctx context.Context) error {
	return within(ctx, func() error { return flushInChild(d.device.Path(), d.unmount) })
}

func (d *deviceExport) resize(size int64) error { return d.device.Resize(size) }

func (d *deviceExport) close(leave bool) error {
	if d.device == nil || leave {
		return nil
	}
	return d.device.Detach()
}

// checkHandover follows the server's shutdown, if the device waits for a takeover.
func (d *deviceExport) checkHandover() error {
	if d.device != nil && d.device.OwesFlushError() {
		return errors.New("a flush failed, and the kernel has not heard of it yet")
	}
	return nil
}

// within stops waiting for f when ctx ends. It is for I/O on a device, which
// nothing can interrupt, but which fails once the device is disconnected.
func within(ctx context.Context, f func() error) error {
	result := make(chan error, 1)
	go func() { result <- f() }()
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// disconnectOrphan removes the device that the slot's dead process left, if any.
func (s slot) disconnectOrphan(force bool) error {
	path, err := s.findDevice()
	if errors.Is(err, nbd.ErrNoDevice) || force && errors.Is(err, errUnsure) {
		return nil
	} else if err != nil {
		return err
	}
	if !force {
		claim, err := nbd.Claim(path)
		if err != nil {
			return deviceError(fmt.Errorf("the process of %s is dead: %w, or use \"iserctl logout --force %[1]s\"", path, err))
		}
		defer claim.Close()
	}
	return deviceError(nbd.Disconnect(path))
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
