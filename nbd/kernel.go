package nbd

import (
	"errors"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/internal/base/capability"
)

// Errors about kernel devices. They come wrapped; use errors.Is.
var (
	ErrNoModule   = errors.New(`the kernel's NBD driver is not loaded (load it with "sudo modprobe nbd")`)
	ErrPermission = errors.New("an NBD device needs CAP_SYS_ADMIN and CAP_NET_ADMIN (run as root, for example with sudo)")
	ErrBusy       = errors.New("the device is in use")
	ErrNoDevice   = errors.New("no such NBD device is attached")
)

// CheckKernel reports whether this process can attach a device, and changes
// nothing but to load the driver. It fails with ErrNoModule or ErrPermission.
func CheckKernel() error {
	d, err := dialDriver()
	if err != nil {
		return err
	}
	d.close()

	// Asking the driver itself would put an error in the kernel's log.
	if !capability.Effective().Has(unix.CAP_SYS_ADMIN) {
		return ErrPermission
	}
	// This also fails for the root of a user namespace, whom the driver refuses.
	p, err := newSocketPair()
	if err != nil {
		return err
	}
	p.close()
	return nil
}
