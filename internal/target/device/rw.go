package device

import (
	"github.com/iserctl/iserctl/iscsi/scsi"
	"github.com/iserctl/iserctl/pi"
)

func readWrite(c *Command, cdb []byte) {
	rw, ok := c.CDB.RW()
	checks, known := rw.Protect.Checks()
	piType, blockSize := c.unit.PIType(), c.unit.BlockSize()
	long, protected := len(cdb) == scsi.MaxCDBLen, rw.Protect != scsi.ProtectNone
	c.rw = rw
	switch {
	case !ok, long && piType != pi.Type2, !long && piType == pi.Type2 && protected:
		// Type 2 tuples need the tags of a 32-byte CDB, and nothing else takes one.
		c.refuse(scsi.CodeInvalidOpcode)
	case rw.Write && !c.permit(needsWrite):
	case !known, protected && piType == pi.None:
		c.refuse(scsi.CodeInvalidFieldInCDB)
	case !c.unit.Holds(rw.LBA, uint64(rw.Blocks)):
		c.refuse(scsi.CodeLBAOutOfRange)
	case rw.Blocks > uint32(MaxTransfer/blockSize):
		c.refuse(scsi.CodeInvalidFieldInCDB)
	case protected && int64(c.Expected) != int64(rw.Blocks)*int64(blockSize+pi.TupleLen):
		c.refuse(scsi.CodeInvalidFieldInIU)
	default:
		c.planBlocks(signature(&rw, long, piType, blockSize, checks))
	}
}

// signature narrows checks to the tags whose value the target can know.
func signature(rw *scsi.RW, long bool, piType pi.Type, blockSize int, checks pi.Field) pi.Signature {
	if piType == pi.None {
		return pi.Signature{}
	}
	p := pi.Params{Type: piType, BlockSize: blockSize, RefTag: uint32(rw.LBA)}
	switch {
	case long:
		p.RefTag, p.AppTag, p.AppMask = rw.RefTag, rw.AppTag, rw.AppMask
	case piType != pi.Type1:
		// RefTag then serves only to generate tuples. Initiators of type 2
		// expect the LBA there unless they chose something else.
		checks &^= pi.FieldRefTag
	}
	if p.AppMask == 0 {
		checks &^= pi.FieldAppTag
	}
	p.Check = checks
	return pi.Signature{Params: p, Memory: pi.Separate, Wire: rw.Protect != scsi.ProtectNone}
}

// planBlocks plans a checked READ or WRITE. Without tuples on the wire, Expected
// may cut it short (RFC 7143, 11.4.5.1).
func (c *Command) planBlocks(sig pi.Signature) {
	blockSize := c.unit.BlockSize()
	dir, run := In, runRead
	if c.rw.Write {
		dir, run = Out, runWrite
	}
	size := int(c.rw.Blocks) * blockSize
	allowed, ok := c.expect(dir, sig.WireLen(size))
	size = min(size, allowed)
	switch {
	case !ok || size == 0:
	case size%blockSize == 0:
		c.Plan, c.run = Plan{Dir: dir, DataLen: size, Signature: sig}, run
		c.TuplesLen = c.unit.TuplesLen(size)
	case dir == In:
		c.Plan, c.run, c.partial = Plan{Dir: In, DataLen: size}, runPartialRead, sig.Params
	default: // part of a block cannot be written
		overflow := c.residual
		c.refuse(scsi.CodeInvalidFieldInIU)
		c.residual = overflow
	}
}

func runRead(c *Command, wait bool) bool {
	return c.read(c.Data[:c.DataLen], c.Tuples[:c.TuplesLen], wait)
}

func (c *Command) read(data, tuples []byte, wait bool) bool {
	// FUA reads the medium, so the cache has to reach it first.
	if c.rw.FUA {
		if done := runSync(c, wait); !done || c.Status != scsi.StatusGood {
			return done
		}
	}
	if wait {
		return c.finishIO(c.unit.Read(c.rw.LBA, data, tuples), scsi.CodeReadError)
	}
	return c.finishIO(c.unit.TryRead(c.rw.LBA, data, tuples), scsi.CodeReadError)
}

// runPartialRead serves a read that Expected ends inside a block. A signature
// covers whole blocks only, so the check happens here. Only test suites ask.
func runPartialRead(c *Command, wait bool) bool {
	if !wait {
		return false
	}
	blockSize := c.unit.BlockSize()
	data := make([]byte, (c.DataLen/blockSize+1)*blockSize)
	tuples := make([]byte, c.unit.TuplesLen(len(data)))
	c.read(data, tuples, true)
	if c.Status == scsi.StatusGood && len(tuples) > 0 {
		if result := pi.Verify(c.partial, data, tuples); !result.OK() {
			c.FailPI(result.First)
		}
	}
	copy(c.Data[:c.DataLen], data)
	return true
}

func runWrite(c *Command, wait bool) bool {
	data, tuples := c.Data[:c.DataLen], c.Tuples[:c.TuplesLen]
	var err error
	if wait {
		err = c.unit.Write(c.rw.LBA, data, tuples)
	} else {
		err = c.unit.TryWrite(c.rw.LBA, data, tuples)
	}
	// TryWrite works only on files in memory, whose sync waits for no disk.
	if err == nil && c.rw.FUA {
		err = c.unit.Sync()
	}
	return c.finishIO(err, scsi.CodeWriteError)
}
