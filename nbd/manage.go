package nbd

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// FindDevice returns the path of the device that was attached with backendID,
// whether or not its server lives. If there is none, it fails with ErrNoDevice.
func FindDevice(backendID string) (string, error) {
	for _, n := range nodesOf(backendID) {
		// An empty change tells a device from one that is disconnected but still
		// open. Whoever may not ask has to take the identifier's word for it.
		err := withDriver(func(d *driver) error { return d.reconfigure(deviceAttrs(int(n), backendID)) })
		if !errors.Is(err, ErrNoDevice) {
			return n.path(), nil
		}
	}
	return "", fmt.Errorf("find the device of %q: %w", backendID, ErrNoDevice)
}

// Disconnect takes the disk away from the device at path, and fails its pending
// I/O. It does not flush. It needs no server, but may wait for one that lives
// and does not read. A device that is disconnected already is no error. One that
// a Server has set up gets the kernel's default scheduler and timer back.
func Disconnect(path string) error {
	index, err := DeviceIndex(path)
	if err != nil {
		return err
	}
	n := node(index)
	was, _ := n.generation() // without it, a device that is still open keeps its settings
	if err = n.disconnect(); err == nil && n.isTuned() {
		n.untune(was, defaultScheduler)
	}
	return err
}

func (n node) disconnect() error {
	if err := withDriver(func(d *driver) error { return d.disconnect(int(n)) }); err != nil {
		return fmt.Errorf("disconnect %s: %w", n.path(), err)
	}
	return nil
}

// Claim opens the device at path exclusively, so that nobody can mount it until
// the file is closed. It fails with ErrBusy if the device or a partition of it is
// mounted, or held by swap, LVM, RAID or another claim. A plain open is not seen.
//
// To remove a device safely: Claim, Sync, disconnect, Close. If its server is
// dead, leave out the Sync, which would wait for a new one.
func Claim(path string) (*os.File, error) {
	if _, err := DeviceIndex(path); err != nil {
		return nil, err
	}
	f, err := os.OpenFile(path, os.O_RDONLY|os.O_EXCL, 0)
	switch {
	case errors.Is(err, unix.EBUSY):
		err = fmt.Errorf(`%w (unmount it or stop what holds it; "lsblk %s" shows that)`, ErrBusy, path)
	case errors.Is(err, os.ErrPermission):
		err = ErrPermission
	case errors.Is(err, os.ErrNotExist), errors.Is(err, unix.ENXIO):
		err = ErrNoDevice
	}
	if err != nil {
		return nil, fmt.Errorf("claim %s: %w", path, err)
	}
	return f, nil
}

func withDriver(f func(*driver) error) error {
	d, err := dialDriver()
	if err != nil {
		return err
	}
	defer d.close()
	return f(d)
}
