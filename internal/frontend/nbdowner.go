package frontend

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/nbd"
)

// Before Linux 5.14 a device has no backend identifier. Its record then keeps the
// id of the thread that connected it. That is enough to remove the device of a dead
// process, but the kernel would not check whose device a takeover gets.

func deviceFile(device, name string) (string, error) {
	text, err := os.ReadFile(filepath.Join("/sys/block", filepath.Base(device), name))
	return strings.TrimSpace(string(text)), err
}

// anonymousOwner returns the pid file of a connected device that has no backend identifier.
func anonymousOwner(device string) string {
	if _, err := nbd.DeviceIndex(device); err != nil {
		return ""
	}
	if _, err := deviceFile(device, "backend"); !errors.Is(err, os.ErrNotExist) {
		return ""
	}
	pid, _ := deviceFile(device, "pid")
	return pid
}

func (nbdDevice) CheckTakeover(path string) error {
	if anonymousOwner(path) == "" {
		return nil
	}
	return fmt.Errorf("no takeover or restart of %s is possible, because this kernel's NBD driver has no backend identifier (Linux 5.14 has); "+
		"if its process dies, unmount it and log in again", path)
}

// errUnsure is for a device whose pid file has changed. Another program may have it
// now, or else the file shows the freed memory of our dead process.
var errUnsure = errors.New("is still connected, and this kernel cannot say whether it is the dead process's")

// findOwned is Find for any kernel. It fails with ErrNone or errUnsure.
func (d nbdDevice) findOwned(p Place) (string, error) {
	if p.Owner != "" {
		if owner := anonymousOwner(p.Path); owner == p.Owner {
			return p.Path, nil
		} else if owner != "" {
			return "", exit.Errorf(exit.Busy, `%s %w; if so, disconnect it with "nbd-client -d %[1]s", and else use "iserctl logout --force"`, p.Path, errUnsure)
		}
	}
	return d.Find(p.ID)
}
