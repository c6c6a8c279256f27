package ublk

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// markOf returns what the devices of an ID have in deviceInfo.Mark. Stored with them,
// it must stay the same from version to version.
func markOf(id string) uint64 {
	sum := sha256.Sum256([]byte(id))
	return binary.BigEndian.Uint64(sum[:])
}

func (i *deviceInfo) path() string { return fmt.Sprint(diskPrefix, i.Number) }

func (i *deviceInfo) charPath() string { return fmt.Sprint(charPrefix, i.Number) }

func numberAfter(prefix, name string) (uint32, bool) {
	n, err := strconv.ParseUint(strings.TrimPrefix(name, prefix), 10, 20) // a minor number has 20 bits
	return uint32(n), err == nil && name == fmt.Sprint(prefix, n)
}

// IsPath reports whether path has the form /dev/ublkbN.
func IsPath(path string) bool {
	_, ok := numberAfter(diskPrefix, path)
	return ok
}

// eachDevice calls f for the devices that were made under id. Where the kernel has no
// device at all, it needs neither the driver nor privileges.
func eachDevice(id string, f func(*control, deviceInfo) error) error {
	entries, _ := os.ReadDir(classPath)
	if len(entries) == 0 {
		return nil
	}
	return withControl(func(c *control) error {
		for _, entry := range entries {
			number, ok := numberAfter("ublkc", entry.Name())
			if !ok {
				continue
			}
			switch info, err := c.info(number); {
			case errors.Is(err, unix.ENODEV), errors.Is(err, unix.EINVAL): // it has gone, or is an unprivileged one
			case errors.Is(err, unix.EPERM):
				return ErrPermission
			case err != nil:
				return fmt.Errorf("ask about %s%d: %w", charPrefix, number, err)
			case info.Mark == markOf(id):
				if err := f(c, info); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

func find(id string) (found deviceInfo, err error) {
	err = eachDevice(id, func(_ *control, info deviceInfo) error {
		if info.State != stateDead {
			found = info
		}
		return nil
	})
	if err == nil && found.State == stateDead {
		err = ErrNoDevice
	}
	return found, err
}

// Find returns the path of the disk that was made under id, whether or not its process
// lives. If there is none, it fails with ErrNoDevice.
func Find(id string) (string, error) {
	info, err := find(id)
	if err != nil {
		return "", err
	}
	return info.path(), nil
}

// Remove takes away the devices that were made under id, with or without a disk, and
// fails their pending I/O. It waits for their server to let go of them.
func Remove(id string) error { return eachDevice(id, remove) }

// remove stops the device first: the command that deletes would do so too, but it holds
// up every other device's while it waits. It does not wait for the disk's last close.
func remove(c *control, info deviceInfo) error {
	for _, command := range []uint32{cmdStop, cmdDeleteAsync} {
		if now, err := c.info(info.Number); errors.Is(err, unix.ENODEV) || err == nil && now.Mark != info.Mark {
			return nil // someone else has removed it
		}
		if err := c.tell(command, info.Number, 0); err != nil && !errors.Is(err, unix.ENODEV) {
			return fmt.Errorf("remove %s: %w", info.path(), err)
		}
	}
	return nil
}

// Claim opens the disk at path exclusively, so that nobody can mount it until the file
// is closed. It fails with ErrBusy if the disk or a partition of it is mounted or held.
func Claim(path string) (*os.File, error) {
	f, err := os.OpenFile(path, os.O_RDONLY|os.O_EXCL, 0)
	switch {
	case errors.Is(err, unix.EBUSY):
		err = fmt.Errorf(`%w (unmount it or stop what holds it; "lsblk %s" shows that)`, ErrBusy, path)
	case errors.Is(err, os.ErrPermission):
		err = ErrPermission
	}
	if err != nil {
		return nil, fmt.Errorf("claim %s: %w", path, err)
	}
	return f, nil
}
