package ublk

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/internal/base/capability"
)

// Errors about the kernel and its devices. They come wrapped; use errors.Is.
var (
	ErrNoModule   = errors.New(`the kernel's ublk driver is not loaded (load it with "sudo modprobe ublk_drv"; it needs a kernel with CONFIG_BLK_DEV_UBLK)`)
	ErrPermission = errors.New("a ublk device needs CAP_SYS_ADMIN and access to " + controlPath + " (run as root, for example with sudo)")
	ErrForbidden  = errors.New("a ublk device needs io_uring, which is forbidden")
	ErrNoDevice   = errors.New("no such ublk device is attached")
	ErrBusy       = errors.New("the device is in use")

	errOldDriver = errors.New("this kernel's ublk driver is too old (use Linux 6.12 or later)")
)

// classPath lists the devices while the driver is loaded.
const classPath = "/sys/class/ublk-char"

// Support is what the driver can do beyond serving a disk.
type Support struct {
	Tuples bool // it passes tuples on
	Growth bool
}

// CheckKernel reports whether this process can make a device. It changes nothing.
func CheckKernel() (s Support, err error) {
	if !capability.OnHost().Has(unix.CAP_SYS_ADMIN) {
		return s, ErrPermission
	}
	var f features
	err = withControl(func(c *control) error {
		if c.exchange(cmdGetFeatures, anyNumber, &f) != nil || !f.has(neededFeatures) {
			return errOldDriver
		}
		return nil
	})
	return Support{Tuples: f.has(featureIntegrity), Growth: f.has(featureUpdateSize)}, err
}

// Load is CheckKernel that loads the driver if it is missing. Unlike most, this one
// is not loaded by its first use.
func Load(ctx context.Context) (Support, error) {
	s, err := CheckKernel()
	if errors.Is(err, ErrNoModule) && exec.CommandContext(ctx, "modprobe", "--quiet", "ublk_drv").Run() == nil {
		return CheckKernel()
	}
	return s, err
}

func explainOpen(err error) error {
	_, noClass := os.Stat(classPath)
	switch {
	case errors.Is(err, fs.ErrPermission):
		return ErrPermission
	case noClass != nil:
		return ErrNoModule
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Errorf("%w (the kernel has it; a container needs the host's /dev)", err)
	}
	return err
}

func explainRing(err error) error {
	setting, _ := os.ReadFile("/proc/sys/kernel/io_uring_disabled")
	switch {
	case errors.Is(err, unix.EPERM) && strings.TrimSpace(string(setting)) == "2":
		return fmt.Errorf(`%w by kernel.io_uring_disabled ("sudo sysctl kernel.io_uring_disabled=1" allows it to root)`, ErrForbidden)
	case errors.Is(err, fs.ErrPermission), errors.Is(err, unix.ENOSYS):
		return fmt.Errorf("%w or missing: %w (have the container's seccomp profile, the unit's SystemCallFilter or the security module "+
			"allow io_uring_setup and io_uring_enter)", ErrForbidden, err)
	case errors.Is(err, unix.EINVAL):
		return errOldDriver
	}
	return err
}

func explainAdd(err error) error {
	switch {
	case errors.Is(err, unix.EPERM):
		return ErrPermission
	case errors.Is(err, unix.EACCES): // later drivers count only the devices of other users than root
		return errors.New("the kernel has as many ublk devices as it allows (raise /sys/module/ublk_drv/parameters/ublks_max)")
	}
	return fmt.Errorf("add a ublk device: %w", err)
}
