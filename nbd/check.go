package nbd

import "github.com/iserctl/iserctl/block"

// check turns h into a Request, without buffer and owner, that a Disk of shape
// g can run. If there is none, the status says why.
func (h *header) check(g *block.Geometry, t terms) (block.Request, status) {
	var (
		op        block.Op
		flags     uint16 = cmdFlagFUA // allowed on every command
		supported bool
		pastEnd   = statusInvalid
	)
	switch h.cmd {
	case cmdRead:
		op, supported = block.OpRead, h.size <= block.MaxPayload
		if t.structured {
			flags |= cmdFlagDF
		}
	case cmdWrite:
		op, supported, pastEnd = block.OpWrite, h.size <= block.MaxPayload, statusNoSpace
	case cmdFlush:
		op, supported = block.OpFlush, h.off == 0 && h.size == 0
	case cmdTrim:
		op, supported = block.OpTrim, g.Trim
	case cmdWriteZeroes:
		op, supported, pastEnd = block.OpWriteZeroes, g.WriteZeroes, statusNoSpace
		if flags |= cmdFlagNoHole; g.FastZero {
			flags |= cmdFlagFastZero
		}
	case cmdBlockStatus:
		op, supported = block.OpExtents, t.allocation
		flags |= cmdFlagReqOne
	default:
		return block.Request{}, statusInvalid
	}

	size, blockSize := uint64(h.size), uint64(g.BlockSize)
	switch {
	case changes(op) && g.ReadOnly:
		return block.Request{}, statusReadOnly
	case !supported, h.flags&^flags != 0:
		return block.Request{}, statusInvalid
	case size == 0 && op != block.OpFlush, h.off%blockSize != 0, size%blockSize != 0:
		return block.Request{}, statusInvalid
	case !h.within(g.Size):
		return block.Request{}, pastEnd
	}
	return block.Request{
		Op:       op,
		FUA:      changes(op) && h.flags&cmdFlagFUA != 0,
		NoHole:   h.flags&cmdFlagNoHole != 0,
		FastZero: h.flags&cmdFlagFastZero != 0,
		Off:      int64(h.off),
		Size:     int64(size),
	}, statusOK
}

// changes reports whether op changes the disk.
func changes(op block.Op) bool {
	return op == block.OpWrite || op == block.OpTrim || op == block.OpWriteZeroes
}

func (h *header) within(diskSize int64) bool {
	end := uint64(diskSize)
	return h.off <= end && uint64(h.size) <= end-h.off
}
