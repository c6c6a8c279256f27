package ublk

import (
	"encoding/binary"
	"os"
	"runtime"

	"github.com/iserctl/iserctl/internal/host/uring"
)

// control sends commands to the driver, one at a time.
type control struct {
	file     *os.File
	ring     *uring.Ring
	argument uring.Buffer
}

// withControl opens the driver for the time of f, which must stay on its goroutine.
func withControl(f func(*control) error) (err error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var c control
	if c.file, err = os.OpenFile(controlPath, os.O_RDWR, 0); err != nil {
		return explainOpen(err)
	}
	defer c.file.Close()
	if c.ring, err = uring.New(1); err != nil {
		return explainRing(err)
	}
	defer c.ring.Close()
	if c.argument, err = uring.NewBuffer(binary.Size(params{})); err != nil {
		return err
	}
	defer c.argument.Free() //nolint:errcheck // it is what NewBuffer returned
	return f(&c)
}

// tell sends a command whose argument is a number.
func (c *control) tell(command, device uint32, data uint64) error {
	return c.send(command, controlCommand{Number: device, Data: data})
}

// exchange sends a command with the struct that v points to, which the driver may change.
func (c *control) exchange(command, device uint32, v any) error {
	n, err := binary.Encode(c.argument, binary.NativeEndian, v)
	if err == nil {
		err = c.send(command, controlCommand{Number: device, Len: uint16(n), Address: c.argument.Address()})
	}
	if err == nil {
		_, err = binary.Decode(c.argument, binary.NativeEndian, v)
	}
	return err
}

func (c *control) send(command uint32, body controlCommand) error {
	const noQueue = 0xffff
	body.Queue = noQueue
	e := uring.Command(int(c.file.Fd()), command, 0)
	_, err := binary.Encode(e.Tail[:], binary.NativeEndian, body)
	if err == nil {
		_, err = c.ring.Do(&e)
	}
	return err
}

func (c *control) info(device uint32) (info deviceInfo, err error) {
	err = c.exchange(cmdGetInfo, device, &info)
	return info, err
}

func (c *control) params(device uint32) (params, error) {
	p := params{Len: uint32(binary.Size(params{}))}
	err := c.exchange(cmdGetParams, device, &p)
	return p, err
}
