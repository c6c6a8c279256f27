package nbd

import (
	"errors"
	"fmt"
	"math"
	"os"

	"golang.org/x/sys/unix"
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
	var caps [2]unix.CapUserData
	if err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &caps[0]); err != nil {
		return os.NewSyscallError("capget", err)
	}
	if caps[0].Effective&(1<<unix.CAP_SYS_ADMIN) == 0 {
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

// socketPair joins the server to the driver. Both ends are close-on-exec.
type socketPair struct{ ours, theirs *os.File }

func newSocketPair() (*socketPair, error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socketpair", err)
	}
	p := &socketPair{os.NewFile(uintptr(fds[0]), "nbd server"), os.NewFile(uintptr(fds[1]), "nbd driver")}

	// Our end has to take every reply without the driver reading any. When a
	// request's timer fires, the driver can hold back that reply until the write
	// that it is sending has gone out. The write may be waiting for the Disk's
	// memory, which later replies hold. The space is used only as replies pile up.
	err = unix.SetsockoptInt(fds[0], unix.SOL_SOCKET, unix.SO_SNDBUFFORCE, math.MaxInt32/2)
	if err == nil {
		err = unix.SetsockoptInt(fds[1], unix.SOL_SOCKET, unix.SO_SNDBUFFORCE, socketBuffer)
	}
	if err != nil {
		p.close()
		if errors.Is(err, unix.EPERM) {
			return nil, ErrPermission
		}
		return nil, fmt.Errorf("size the device's socket: %w", err)
	}
	return p, nil
}

// hungUp reports whether nobody holds the driver's end any more.
func (p *socketPair) hungUp() bool {
	n, _, err := unix.Recvfrom(int(p.ours.Fd()), make([]byte, 1), unix.MSG_PEEK|unix.MSG_DONTWAIT)
	return n == 0 && err == nil
}

// close drops these descriptors. The driver and the server keep their own.
func (p *socketPair) close() {
	p.ours.Close()
	p.theirs.Close()
}
