// Package vhostclient stands in for a virtual machine: a [Machine] sends the vhost-user
// messages that QEMU sends, and a [Disk] or a [Blk] makes the requests of Linux's
// virtio-scsi or virtio-blk driver.
// It shares no code with the back end. Nothing in it is safe for concurrent use.
package vhostclient

import (
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"time"

	"golang.org/x/sys/unix"
)

var le = binary.LittleEndian

// patience bounds every wait. It tells a hang from a busy machine.
const patience = time.Minute

// The requests of vhost-user.
const (
	GetFeatures         = 1
	SetFeatures         = 2
	SetOwner            = 3
	SetMemTable         = 5
	SetVringNum         = 8
	SetVringAddr        = 9
	SetVringBase        = 10
	GetVringBase        = 11
	SetVringKick        = 12
	SetVringCall        = 13
	GetProtocolFeatures = 15
	SetProtocolFeatures = 16
	GetQueueNum         = 17
	SetVringEnable      = 18
	SetBackendReqFD     = 21
	GetConfig           = 24
	SetConfig           = 25
	GetInflightFD       = 31
	SetInflightFD       = 32
	GetMaxMemSlots      = 36
	AddMemReg           = 37
	RemMemReg           = 38
)

// Conn is a vhost-user socket. After an error, its calls do nothing.
type Conn struct {
	*net.UnixConn
	Err error
	fd  int32
}

// DialConn connects, and sends nothing.
func DialConn(path string) (*Conn, error) {
	socket, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: path})
	if err != nil {
		return nil, err
	}
	c := &Conn{UnixConn: socket}
	raw, err := socket.SyscallConn()
	if err != nil {
		return nil, err
	}
	return c, raw.Control(func(fd uintptr) { c.fd = int32(fd) })
}

// Words makes a payload of 64-bit fields. Two 32-bit ones are a word whose low half comes first.
func Words(words ...uint64) (b []byte) {
	for _, w := range words {
		b = le.AppendUint64(b, w)
	}
	return b
}

func (c *Conn) send(request, flags uint32, payload []byte, fds []int) {
	b := le.AppendUint32(le.AppendUint32(le.AppendUint32(nil, request), flags), uint32(len(payload)))
	var rights []byte
	if len(fds) > 0 {
		rights = unix.UnixRights(fds...)
	}
	if c.Err == nil {
		_, _, c.Err = c.WriteMsgUnix(append(b, payload...), rights, nil)
	}
}

// Send sends a request that has no reply.
func (c *Conn) Send(request uint32, payload []byte, fds ...int) { c.send(request, 1, payload, fds) }

// Confirm is Send with REPLY_ACK.
func (c *Conn) Confirm(request uint32, payload []byte, fds ...int) {
	c.send(request, 1|8, payload, fds)
	if result, _ := c.receive(request, 8); c.Err == nil && le.Uint64(result) != 0 {
		c.Err = fmt.Errorf("the back end has refused request %d", request)
	}
}

// Get sends a request whose reply is one word.
func (c *Conn) Get(request uint32, payload []byte) uint64 {
	c.Send(request, payload)
	reply, _ := c.receive(request, 8)
	return le.Uint64(reply)
}

// receive returns the n bytes of a reply, and its descriptor or -1.
func (c *Conn) receive(request uint32, n int) (payload []byte, fd int) {
	b, control := make([]byte, 12+n), make([]byte, unix.CmsgSpace(4))
	if c.Err == nil {
		c.Err = c.SetReadDeadline(time.Now().Add(patience))
	}
	if c.Err != nil {
		return b[12:], -1
	}
	got, controlLen, _, _, err := c.ReadMsgUnix(b, control)
	if c.Err = err; err != nil {
		return b[12:], -1
	}
	_, c.Err = io.ReadFull(c, b[got:])
	if c.Err == nil && (le.Uint32(b) != request || le.Uint32(b[4:]) != 1|4 || le.Uint32(b[8:]) != uint32(n)) {
		c.Err = fmt.Errorf("the reply to request %d is % x", request, b)
	}
	if items, _ := unix.ParseSocketControlMessage(control[:controlLen]); len(items) > 0 {
		fds, _ := unix.ParseUnixRights(&items[0])
		return b[12:], fds[0]
	}
	return b[12:], -1
}
