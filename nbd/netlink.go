package nbd

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"time"

	"github.com/mdlayher/genetlink"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/block"
)

// The driver's generic netlink family, from linux/nbd-netlink.h.
const (
	familyName    = "nbd"
	familyVersion = 1

	netlinkConnect     = 1
	netlinkDisconnect  = 2
	netlinkReconfigure = 3

	attrIndex           = 1
	attrSize            = 2
	attrBlockSize       = 3
	attrTimeout         = 4
	attrServerFlags     = 5
	attrClientFlags     = 6
	attrSockets         = 7
	attrDeadConnTimeout = 8
	attrBackend         = 10

	attrSocketItem = 1
	attrSocketFD   = 1
)

// anyIndex lets the driver pick a free device.
const anyIndex = -1

// driver is a netlink connection to the kernel's NBD driver.
type driver struct {
	conn   *genetlink.Conn
	family uint16
}

func dialDriver() (*driver, error) {
	conn, err := genetlink.Dial(nil)
	if err != nil {
		return nil, fmt.Errorf("open a netlink socket: %w", err)
	}
	return findDriver(conn, modprobe)
}

// findDriver takes over conn. It calls load if the driver is missing.
func findDriver(conn *genetlink.Conn, load func()) (*driver, error) {
	family, err := conn.GetFamily(familyName)
	if errors.Is(err, os.ErrNotExist) {
		load()
		family, err = conn.GetFamily(familyName)
	}
	if err == nil {
		return &driver{conn, family.ID}, nil
	}
	conn.Close()
	if errors.Is(err, os.ErrNotExist) {
		return nil, ErrNoModule
	}
	return nil, fmt.Errorf("look up the NBD driver: %w", err)
}

func modprobe() {
	if os.Geteuid() != 0 {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	_ = exec.CommandContext(ctx, "modprobe", "nbd").Run() // the next look-up tells
}

func (d *driver) close() { d.conn.Close() }

// connect configures a device, and returns its index.
func (d *driver) connect(index int, opts *DeviceOptions, g block.Geometry, socket *os.File) (int, error) {
	attrs := deviceAttrs(index, opts.BackendID)
	attrs.Uint64(attrSize, uint64(g.Size))
	attrs.Uint64(attrBlockSize, uint64(g.BlockSize))
	attrs.Uint64(attrTimeout, 0) // or the timer period of the device's last user stays
	attrs.Uint64(attrServerFlags, uint64(transmissionFlags(g)))
	attrs.Uint64(attrClientFlags, 0)
	addSocket(attrs, socket, opts.DeadConnTimeout)
	replies, err := d.call(netlinkConnect, 0, attrs)
	if err != nil {
		return 0, err
	}
	for _, reply := range replies {
		attrs, err := netlink.NewAttributeDecoder(reply.Data)
		for err == nil && attrs.Next() {
			if attrs.Type() == attrIndex {
				return int(attrs.Uint32()), attrs.Err()
			}
		}
	}
	return 0, errors.New("the NBD driver's reply names no device")
}

// replaceSocket succeeds even if the driver drops socket because the old one lives.
func (d *driver) replaceSocket(index int, opts *DeviceOptions, socket *os.File) error {
	attrs := deviceAttrs(index, opts.BackendID)
	addSocket(attrs, socket, opts.DeadConnTimeout)
	return d.reconfigure(attrs)
}

func (d *driver) resize(index int, backendID string, size int64) error {
	attrs := deviceAttrs(index, backendID)
	attrs.Uint64(attrSize, uint64(size))
	return d.reconfigure(attrs)
}

// reconfigure fails with ErrNoDevice if the device is disconnected or another's.
func (d *driver) reconfigure(attrs *netlink.AttributeEncoder) error {
	_, err := d.call(netlinkReconfigure, netlink.Acknowledge, attrs)
	if errors.Is(err, unix.EINVAL) {
		return ErrNoDevice
	}
	return err
}

func (d *driver) disconnect(index int) error {
	_, err := d.call(netlinkDisconnect, netlink.Acknowledge, deviceAttrs(index, ""))
	if errors.Is(err, unix.EINVAL) {
		return ErrNoDevice
	}
	return err
}

func (d *driver) call(cmd uint8, flags netlink.HeaderFlags, attrs *netlink.AttributeEncoder) ([]genetlink.Message, error) {
	data, err := attrs.Encode()
	if err != nil {
		return nil, err
	}
	msg := genetlink.Message{Header: genetlink.Header{Command: cmd, Version: familyVersion}, Data: data}
	replies, err := d.conn.Execute(msg, d.family, netlink.Request|flags)
	switch {
	case errors.Is(err, unix.EPERM):
		return nil, ErrPermission
	case errors.Is(err, unix.EBUSY):
		return nil, ErrBusy
	}
	return replies, err
}

func deviceAttrs(index int, backendID string) *netlink.AttributeEncoder {
	attrs := netlink.NewAttributeEncoder()
	if index != anyIndex {
		attrs.Uint32(attrIndex, uint32(index))
	}
	if backendID != "" {
		attrs.String(attrBackend, backendID)
	}
	return attrs
}

func addSocket(attrs *netlink.AttributeEncoder, socket *os.File, deadConnTimeout time.Duration) {
	seconds := uint64(deadConnTimeout / time.Second)
	if deadConnTimeout%time.Second != 0 {
		seconds++
	}
	attrs.Uint64(attrDeadConnTimeout, seconds)
	attrs.Nested(attrSockets, func(list *netlink.AttributeEncoder) error {
		list.Nested(attrSocketItem, func(item *netlink.AttributeEncoder) error {
			item.Uint32(attrSocketFD, uint32(socket.Fd()))
			return nil
		})
		return nil
	})
}
