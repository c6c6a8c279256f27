package vhostblk

import (
	"math"

	"github.com/iserctl/iserctl/block"
)

// A request is a header, then the data of a write or one range. Its answer is the data
// of a read, then the status (virtio 1.2, 5.2.6). Descriptors may cut both anywhere.
const (
	headerLen = 16
	rangeLen  = 16
	statusLen = 1

	rangeUnmap = 1
)

// The types of request.
const (
	typeRead        = 0
	typeWrite       = 1
	typeFlush       = 4
	typeGetID       = 8
	typeDiscard     = 11
	typeWriteZeroes = 13
)

type status uint8

const (
	statusOK status = iota
	statusIOError
	statusUnsupported
)

// statusOf drops the kind of an error, for which virtio-blk has no word. The log has it.
func statusOf(err error) status {
	if err != nil {
		return statusIOError
	}
	return statusOK
}

// head is our copy of the bytes that start a request.
type head [headerLen + rangeLen]byte

func (h *head) kind() uint32 { return le.Uint32(h[:]) }

func (h *head) hasRange() bool { return h.kind() == typeDiscard || h.kind() == typeWriteZeroes }

// decode fills in r for a request on blocks, which brings out bytes behind its header and has room
// for in bytes before its status. The Disk checks the range. It may exceed the limits in the
// configuration, which QEMU's driver for libblkio does not pass on.
func (h *head) decode(r *block.Request, g *block.Geometry, out, in int) status {
	sector := le.Uint64(h[8:])
	switch kind := h.kind(); {
	case kind == typeRead && out == 0:
		*r = block.Request{Op: block.OpRead, Size: int64(in)}
	case kind == typeWrite && in == 0:
		*r = block.Request{Op: block.OpWrite, Size: int64(out)}
	case kind == typeRead, kind == typeWrite:
		return statusIOError
	case !h.hasRange():
		return statusUnsupported
	case g.ReadOnly, out != rangeLen, in != 0:
		return statusIOError
	default:
		sector = le.Uint64(h[headerLen:])
		size, flags := int64(le.Uint32(h[headerLen+8:]))*sectorLen, le.Uint32(h[headerLen+12:])
		switch {
		case kind == typeDiscard && g.Trim && flags == 0:
			*r = block.Request{Op: block.OpTrim, Size: size}
		case kind == typeWriteZeroes && g.WriteZeroes && flags&^rangeUnmap == 0:
			*r = block.Request{Op: block.OpWriteZeroes, Size: size, NoHole: flags == 0}
		default:
			return statusUnsupported
		}
	}
	// The used ring counts in 32 bits.
	if sector > math.MaxInt64/sectorLen || int64(max(in, out)) >= math.MaxUint32 {
		return statusIOError
	}
	r.Off = int64(sector) * sectorLen
	return statusOK
}
