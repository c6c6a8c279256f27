package nbd

// check turns h into a Request, without buffer and owner, that a Disk of shape
// g can run. If there is none, the status says why.
func (h *header) check(g *Geometry) (Request, status) {
	var (
		op        Op
		flags     uint16 = cmdFlagFUA // allowed on every command
		supported bool
		pastEnd   = statusInvalid
	)
	switch h.cmd {
	case cmdRead:
		op, supported = OpRead, h.size <= MaxPayload
	case cmdWrite:
		op, supported, pastEnd = OpWrite, h.size <= MaxPayload, statusNoSpace
	case cmdFlush:
		op, supported = OpFlush, h.off == 0 && h.size == 0
	case cmdTrim:
		op, supported = OpTrim, g.Trim
	case cmdWriteZeroes:
		op, supported, pastEnd = OpWriteZeroes, g.WriteZeroes, statusNoSpace
		flags |= cmdFlagNoHole
	default:
		return Request{}, statusInvalid
	}

	changes := op != OpRead && op != OpFlush
	size, block := uint64(h.size), uint64(g.BlockSize)
	switch {
	case changes && g.ReadOnly:
		return Request{}, statusReadOnly
	case !supported, h.flags&^flags != 0:
		return Request{}, statusInvalid
	case size == 0 && op != OpFlush, h.off%block != 0, size%block != 0:
		return Request{}, statusInvalid
	case !h.within(g.Size):
		return Request{}, pastEnd
	}
	return Request{
		Op:     op,
		FUA:    changes && h.flags&cmdFlagFUA != 0,
		NoHole: h.flags&cmdFlagNoHole != 0,
		Off:    int64(h.off),
		Size:   int64(size),
	}, statusOK
}

func (h *header) within(diskSize int64) bool {
	end := uint64(diskSize)
	return h.off <= end && uint64(h.size) <= end-h.off
}
