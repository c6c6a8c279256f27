package nbd

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// tenure tells one use of a device from the next, by its files in /sys. One that
// is missing counts as empty.
type tenure struct {
	backend string // Linux has it from 5.14
	pid     string // of the thread that connected the device
	diskseq string // rises with NBD_CLEAR_SOCK
	size    string // falls to 0 with it, unless others have the device open
}

func (n node) tenure() (t tenure, err error) {
	for name, field := range map[string]*string{"backend": &t.backend, "pid": &t.pid, "diskseq": &t.diskseq, "size": &t.size} {
		if *field, err = n.read(name); err != nil && !errors.Is(err, os.ErrNotExist) && !errors.Is(err, unix.ENODEV) {
			return tenure{}, err
		}
	}
	return t, nil
}

// continues reports whether the device still has the configuration that it had.
// It keeps that after a disconnect, until its last close.
func (t tenure) continues(was tenure) bool { return t.backend == was.backend && t.pid == was.pid }

// cleared reports a disconnect by ioctl, after which the driver would still take a socket.
func (t tenure) cleared(was tenure) bool { return t.diskseq != was.diskseq || t.size == "0" }

// confirm fails with ErrNoDevice unless the device is still connected, and ours.
// It waits for a disconnect that is under way.
func (d *Device) confirm() error {
	if err := d.compare(); err != nil { // asking the driver would put an error in the kernel's log
		return err
	}
	err := withDriver(func(drv *driver) error { return drv.reconfigure(deviceAttrs(int(d.node), d.opts.BackendID)) })
	if err != nil {
		return err
	}
	return d.compare()
}

func (d *Device) compare() error {
	now, err := d.node.tenure()
	if err == nil && (!now.continues(d.tenure) || now.cleared(d.tenure)) {
		return ErrNoDevice
	}
	return err
}
