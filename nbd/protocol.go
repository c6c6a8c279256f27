package nbd

import (
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/iserctl/iserctl/block"
)

// The transmission phase of the NBD project's doc/proto.md.
const (
	requestMagic = 0x25609513
	replyMagic   = 0x67446698
	requestLen   = 28
)

// Request types.
const (
	cmdRead        = 0
	cmdWrite       = 1
	cmdDisconnect  = 2
	cmdFlush       = 3
	cmdTrim        = 4
	cmdWriteZeroes = 6
	cmdBlockStatus = 7
)

// Command flags.
const (
	cmdFlagFUA      = 1 << 0
	cmdFlagNoHole   = 1 << 1
	cmdFlagDF       = 1 << 2
	cmdFlagReqOne   = 1 << 3
	cmdFlagFastZero = 1 << 4
)

// Transmission flags.
const (
	flagHasFlags        = 1 << 0
	flagReadOnly        = 1 << 1
	flagSendFlush       = 1 << 2
	flagSendFUA         = 1 << 3
	flagSendTrim        = 1 << 5
	flagSendWriteZeroes = 1 << 6
	flagSendDF          = 1 << 7
	flagCanMultiConn    = 1 << 8
	flagSendFastZero    = 1 << 11
)

// status is the error field of a reply.
type status uint32

const (
	statusOK       status = 0
	statusReadOnly status = 1   // EPERM
	statusIO       status = 5   // EIO
	statusInvalid  status = 22  // EINVAL
	statusNoSpace  status = 28  // ENOSPC
	statusSlowZero status = 95  // ENOTSUP
	statusShutdown status = 108 // ESHUTDOWN
)

func statusOf(err error) status {
	switch {
	case err == nil:
		return statusOK
	case errors.Is(err, block.ErrReadOnly):
		return statusReadOnly
	case errors.Is(err, block.ErrNoSpace):
		return statusNoSpace
	case errors.Is(err, block.ErrShutdown):
		return statusShutdown
	case errors.Is(err, block.ErrSlowZero):
		return statusSlowZero
	}
	return statusIO
}

func transmissionFlags(g block.Geometry) uint16 {
	flags := uint16(flagHasFlags | flagSendFlush | flagSendFUA)
	if g.ReadOnly {
		return flags | flagReadOnly
	}
	if g.Trim {
		flags |= flagSendTrim
	}
	if g.WriteZeroes {
		flags |= flagSendWriteZeroes
	}
	return flags
}

// header is a request as the client sent it.
type header struct {
	flags, cmd  uint16
	cookie, off uint64
	size        uint32
}

func (h *header) decode(b *[requestLen]byte) error {
	if magic := binary.BigEndian.Uint32(b[0:]); magic != requestMagic {
		return fmt.Errorf("%w: a request begins with %#08x, not %#08x", errProtocol, magic, requestMagic)
	}
	h.flags, h.cmd = binary.BigEndian.Uint16(b[4:]), binary.BigEndian.Uint16(b[6:])
	h.cookie, h.off = binary.BigEndian.Uint64(b[8:]), binary.BigEndian.Uint64(b[16:])
	h.size = binary.BigEndian.Uint32(b[24:])
	return nil
}

// append is the reverse of decode.
func (h *header) append(b []byte) []byte {
	b = binary.BigEndian.AppendUint32(b, requestMagic)
	b = binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint16(b, h.flags), h.cmd)
	b = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(b, h.cookie), h.off)
	return binary.BigEndian.AppendUint32(b, h.size)
}

// appendReply appends a simple reply.
func appendReply(b []byte, st status, cookie uint64) []byte {
	b = binary.BigEndian.AppendUint32(b, replyMagic)
	b = binary.BigEndian.AppendUint32(b, uint32(st))
	return binary.BigEndian.AppendUint64(b, cookie)
}
