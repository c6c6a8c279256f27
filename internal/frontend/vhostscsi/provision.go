package vhostscsi

import (
	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/internal/frontend/vhostdisk"
	"github.com/iserctl/iserctl/iscsi/scsi"
)

// prepareUnmap takes a list of one range, which is what the Block Limits page allows.
func (c *command) prepareUnmap() result {
	const anchor = 0x01
	g, cdb := c.queue.disk.Geometry(), c.cdb.Bytes()
	n, listHeaderLen := int(be.Uint16(cdb[7:])), scsi.UnmapLen(0)
	switch refusal := c.carries(true, n, 0); {
	case g.ReadOnly:
		return writeProtected
	case !g.Trim:
		return invalidOpcode
	case cdb[1]&anchor != 0:
		return invalidField
	case refusal != good || n == 0:
		return refusal
	case n < listHeaderLen:
		return invalidListLen
	}
	var list [24]byte
	if !c.chain.Readable.Read(list[:min(n, len(list))], c.out.dataAt()) {
		return malformed
	}
	// A range that either length cuts short is ignored (SBC-3, 5.28.2).
	n = min(n, listHeaderLen+int(be.Uint16(list[2:])))
	lba, blocks := be.Uint64(list[listHeaderLen:]), be.Uint32(list[listHeaderLen+8:])
	switch {
	case n < scsi.UnmapLen(1):
		return good
	case n >= scsi.UnmapLen(2), blocks > uint32(vhostdisk.MaxTrim/g.BlockSize):
		return invalidParameter
	}
	return c.place(&g, block.OpTrim, lba, blocks)
}

// prepareWriteSame takes only zeros, and no tuple: that could not travel unchanged.
func (c *command) prepareWriteSame() result {
	const noData, unsupported = 0x01, 0x16 // NDOB; ANCHOR and two obsolete bits
	g, flags := c.queue.disk.Geometry(), c.cdb.Bytes()[1]
	same, _ := c.cdb.WriteSame()
	size := g.BlockSize
	if flags&noData != 0 {
		size = 0
	}
	if flags&unsupported != 0 || same.Protect != scsi.ProtectNone || same.Blocks == 0 || same.Blocks > uint32(vhostdisk.MaxZeroes/g.BlockSize) {
		return invalidField
	}
	if refusal := c.carries(true, size, 0); refusal != good {
		return refusal
	}
	if refusal := c.place(&g, block.OpWriteZeroes, same.LBA, same.Blocks); refusal != good {
		return refusal
	}
	var pattern [maxBlockBytes]byte
	switch {
	case !c.chain.Readable.Read(pattern[:size], c.out.dataAt()):
		return malformed
	case pattern != [maxBlockBytes]byte{}:
		return invalidParameter // after invalidField, Linux would stop zeroing this way
	}
	c.request.NoHole = !same.Unmap
	return good
}
