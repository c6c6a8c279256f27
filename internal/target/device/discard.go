package device

import (
	"github.com/iserctl/iserctl/iscsi/scsi"
	"github.com/iserctl/iserctl/pi"
)

const (
	// These bound one command, because a reset or a new login has to wait for it.
	maxUnmap       = 512 << 20 // bytes
	maxUnmapRanges = 256
)

// maxWriteSame returns the most blocks in a WRITE SAME. From 65,536 on, libiscsi's conformance
// test would check it with a WRITE that is above our limit.
func maxWriteSame(blockSize int) uint32 { return uint32(max(31<<20/blockSize, 1<<15)) }

func unmap(c *Command, cdb []byte) {
	const anchor = 0x01
	switch n := int(be.Uint16(cdb[7:])); {
	case cdb[1]&anchor != 0:
		c.refuse(scsi.CodeInvalidFieldInCDB)
	case n == 0:
	case n < scsi.UnmapLen(0):
		c.refuse(scsi.CodeParameterListLength)
	default:
		c.receive(n, runUnmap)
	}
}

// runUnmap checks every range before it touches one.
func runUnmap(c *Command, wait bool) bool {
	if !wait {
		return false
	}
	list := c.Data[:c.DataLen]
	// A range that either length cuts short is ignored (SBC-3, 5.28.2).
	header, stride := scsi.UnmapLen(0), scsi.UnmapLen(1)-scsi.UnmapLen(0)
	count := min(int(be.Uint16(list[2:])), len(list)-header) / stride
	at := func(i int) (lba, blocks uint64) {
		b := list[scsi.UnmapLen(i):]
		return be.Uint64(b), uint64(be.Uint32(b[8:]))
	}
	var total uint64
	for i := range count {
		lba, blocks := at(i)
		if total += blocks; !c.unit.Holds(lba, blocks) {
			c.refuse(scsi.CodeLBAOutOfRange)
			return true
		}
	}
	if count > maxUnmapRanges || total > uint64(maxUnmap/c.unit.BlockSize()) {
		c.refuse(scsi.CodeInvalidParameter)
		return true
	}
	var err error
	for i := 0; i < count && err == nil; i++ {
		err = c.unit.Unmap(at(i))
	}
	return c.finishIO(err, scsi.CodeWriteError)
}

// sameOf parses a WRITE SAME of any length.
func sameOf(cdb *scsi.CDB) (w scsi.WriteSame32, long bool) {
	if w, long = cdb.WriteSame32(); !long {
		w.WriteSame, _ = cdb.WriteSame()
	}
	return w, long
}

func writeSame(c *Command, cdb []byte) {
	const unsupported = 0x17 // ANCHOR, two obsolete bits and NDOB
	w, long := sameOf(&c.CDB)
	flags := cdb[1]
	if long {
		flags = cdb[10]
	}
	checks, known := w.Protect.Checks()
	piType, blockSize, protected := c.unit.PIType(), c.unit.BlockSize(), w.Protect != scsi.ProtectNone
	c.rw = scsi.RW{Write: true, Protect: w.Protect, LBA: w.LBA, Blocks: w.Blocks, RefTag: w.RefTag, AppTag: w.AppTag, AppMask: w.AppMask}
	sig := signature(&c.rw, long, piType, blockSize, checks)
	if piType == pi.Type3 { // any tag will do, and the store has a short form for zeros with this one
		sig.RefTag = 0
	}
	switch {
	case long && piType != pi.Type2, !long && piType == pi.Type2 && protected: // as for a WRITE
		c.refuse(scsi.CodeInvalidOpcode)
	case !known, protected && piType == pi.None, flags&unsupported != 0:
		c.refuse(scsi.CodeInvalidFieldInCDB)
	case !c.unit.Holds(w.LBA, uint64(w.Blocks)):
		c.refuse(scsi.CodeLBAOutOfRange)
	case w.Blocks == 0, w.Blocks > maxWriteSame(blockSize):
		c.refuse(scsi.CodeInvalidFieldInCDB)
	case int64(c.Expected) != int64(sig.WireLen(blockSize)):
		c.refuse(scsi.CodeInvalidFieldInIU)
	default:
		if _, ok := c.expect(Out, sig.WireLen(blockSize)); ok {
			c.Plan = Plan{Dir: Out, DataLen: blockSize, TuplesLen: c.unit.TuplesLen(blockSize), Signature: sig}
			c.run = runWriteSame
		}
	}
}

func runWriteSame(c *Command, wait bool) bool {
	if !wait {
		return false
	}
	w, _ := sameOf(&c.CDB)
	err := c.unit.WriteSame(w.LBA, uint64(w.Blocks), c.Data[:c.DataLen], c.Tuples[:c.TuplesLen], w.Unmap)
	return c.finishIO(err, scsi.CodeWriteError)
}
