package nbd

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// generation tells one use of a device from the next, by its files in /sys. One that
// is missing counts as empty.
type generation struct {
	backend string // Linux has it from 5.14
	pid     string // of the thread that connected the device
	diskseq string // rises with NBD_CLEAR_SOCK
	size    string // falls to 0 with it, unless others have the device open
}

func (n node) generation() (g generation, err error) {
	for name, field := range map[string]*string{"backend": &g.backend, "pid": &g.pid, "diskseq": &g.diskseq, "size": &g.size} {
		if *field, err = n.read(name); err != nil && !errors.Is(err, os.ErrNotExist) && !errors.Is(err, unix.ENODEV) {
			return generation{}, err
		}
	}
	return g, nil
}

// sameConfig reports whether the device still has the configuration that it had.
// It keeps that after a disconnect, until its last close.
func (g generation) sameConfig(was generation) bool {
	return g.backend == was.backend && g.pid == was.pid
}

// cleared reports a disconnect by ioctl, after which the driver would still take a socket.
func (g generation) cleared(was generation) bool { return g.diskseq != was.diskseq || g.size == "0" }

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
	now, err := d.node.generation()
	if err == nil && (!now.sameConfig(d.generation) || now.cleared(d.generation)) {
		return ErrNoDevice
	}
	return err
}
