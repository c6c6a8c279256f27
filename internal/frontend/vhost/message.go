package vhost

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"golang.org/x/sys/unix"
)

var le = binary.LittleEndian

// A header is the request, its flags and the length of its payload.
const (
	headerLen     = 12
	versionMask   = 0x3
	version       = 0x1
	flagReply     = 0x4
	flagNeedReply = 0x8

	maxPayload = max(tableHeaderLen+maxRegions*regionLen, configHeaderLen+maxConfigLen)
)

// message is a request of the front end, or our reply.
type message struct {
	request, flags uint32
	payload        []byte
	fds            []int  // they are closed afterwards, but for one that takeFD has returned
	sent           func() // if set, it follows a reply that has gone out or was not asked for
}

func (m *message) takeFD() int {
	fd := m.fds[0]
	m.fds = m.fds[1:]
	return fd
}

func (m *message) close() {
	for _, fd := range m.fds {
		unix.Close(fd)
	}
}

func (m *message) wantFDs(n int) error {
	if len(m.fds) != n {
		return fmt.Errorf("it came with %d descriptors, not %d", len(m.fds), n)
	}
	return nil
}

// serveMessage receives one request, acts on it and answers it.
func (c *conn) serveMessage() error {
	var m, reply message
	defer m.close()
	defer reply.close()
	if err := c.receive(&m); err != nil {
		return err
	}
	err := c.handle(&m, &reply)
	if reply.payload == nil && m.flags&flagNeedReply != 0 && c.protocolFeatures&protocolReplyAck != 0 {
		if reply.payload = make([]byte, 8); err != nil {
			reply.payload[0] = 1
		}
	}
	// After a loss, the answer to a stop would have the front end forget the open requests.
	if c.ctx.Err() != nil {
		return err
	}
	if reply.payload != nil {
		reply.request = m.request
		err = cmp.Or(err, c.send(&reply))
	}
	if err == nil && reply.sent != nil {
		reply.sent()
	}
	return err
}

func (c *conn) receive(m *message) error {
	var header [headerLen]byte
	control := make([]byte, unix.CmsgSpace(4*maxRegions))
	n, controlLen, flags, _, err := c.socket.ReadMsgUnix(header[:], control)
	if err != nil {
		return err
	}
	items, err := unix.ParseSocketControlMessage(control[:controlLen])
	for _, item := range items {
		fds, _ := unix.ParseUnixRights(&item) // no other kind holds anything to close
		m.fds = append(m.fds, fds...)
	}
	if err != nil || flags&unix.MSG_CTRUNC != 0 {
		return errors.New("a message came with more descriptors than can be taken")
	}
	// The kernel closes the descriptors that come with these later bytes.
	if _, err := io.ReadFull(c.socket, header[n:]); err != nil {
		return err
	}
	m.request, m.flags = le.Uint32(header[0:]), le.Uint32(header[4:])
	size := le.Uint32(header[8:])
	if m.flags&(versionMask|flagReply) != version || size > maxPayload {
		return fmt.Errorf("the header % x is not that of a vhost-user request", header)
	}
	m.payload = make([]byte, size)
	_, err = io.ReadFull(c.socket, m.payload)
	return err
}

func (c *conn) send(m *message) error {
	b := le.AppendUint32(le.AppendUint32(nil, m.request), version|flagReply)
	b = append(le.AppendUint32(b, uint32(len(m.payload))), m.payload...)
	var rights []byte
	if len(m.fds) > 0 {
		rights = unix.UnixRights(m.fds...)
	}
	_, _, err := c.socket.WriteMsgUnix(b, rights, nil) // so few bytes go whole
	return err
}
