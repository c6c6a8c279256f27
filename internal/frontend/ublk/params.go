package ublk

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/bits"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/pi"
)

const (
	// depth is the number of requests that a queue can have, a few more than a session.
	depth = 128
	// maxRequest is the largest read or write. With its tuples, it fits in block.MaxPayload.
	maxRequest = block.MaxPayload / 2
)

// paramsOf describes a disk to a driver with those features.
func paramsOf(g *block.Geometry, f features) params {
	logical := shiftOf(int64(g.BlockSize), 0)
	physical := max(shiftOf(int64(g.PhysicalBlockSize), logical), logical)
	p := params{
		Len: uint32(binary.Size(params{})), Types: typeBasic,
		// A LUN's cache can be turned on at any time, and a flush reports lost writes.
		Attributes:   attributeVolatileCache | attributeFUA,
		LogicalShift: logical, PhysicalShift: physical,
		MinimumShift: max(shiftOf(g.OptimalGranularity, physical), physical),
		OptimalShift: shiftOf(g.OptimalTransfer, physical),
		MaxSectors:   maxRequest / sectorSize, Sectors: uint64(g.Size / sectorSize),
	}
	if g.ReadOnly {
		p.Attributes |= attributeReadOnly
	}
	if g.Trim || g.WriteZeroes {
		p.Types |= typeDiscard
		p.Discard = discardOf(g)
	}
	if g.PIType != pi.None && f.has(featureIntegrity) {
		p.Types |= typeIntegrity
		p.Integrity = integrityOf(g)
	}
	return p
}

// shiftOf returns the largest power of two that divides size, which is all that the driver
// takes. It returns 0, for no advice, if that is below 1<<least.
func shiftOf(size int64, least uint8) uint8 {
	shift := uint8(bits.TrailingZeros64(uint64(size) | maxRequest))
	if size <= 0 || shift < least {
		return 0
	}
	return shift
}

func discardOf(g *block.Geometry) discardParams {
	// The Disk splits what is too long for one command.
	longest := uint32(math.MaxUint32) &^ uint32(g.BlockSize-1) / sectorSize
	d := discardParams{Granularity: uint32(g.BlockSize), MaxSegments: 1}
	if g.TrimGranularity > 0 && g.TrimGranularity <= math.MaxInt32 {
		d.Granularity, d.Alignment = uint32(g.TrimGranularity), uint32(g.TrimAlignment%g.TrimGranularity)
	}
	if g.Trim {
		d.MaxSectors = longest
	}
	if g.WriteZeroes {
		d.MaxZeroSectors = longest
	}
	return d
}

// integrityOf gives type 2 the profile of type 1, since a Disk gives it the same tags.
func integrityOf(g *block.Geometry) integrityParams {
	const appTagLen, refTagLen = 2, 4
	p := integrityParams{
		Flags: integrityCapable | integrityRefTag, IntervalShift: shiftOf(int64(g.BlockSize), 0),
		MetadataSize: pi.TupleLen, Checksum: checksumCRC16, TagSize: appTagLen,
	}
	if g.PIType == pi.Type3 {
		p.Flags, p.TagSize = integrityCapable, appTagLen+refTagLen
	}
	if g.StorageOwnsTags { // as Linux's sd offers none without the ATO bit
		p.TagSize = 0
	}
	return p
}

func (p *params) hasTuples() bool { return p.Types&typeIntegrity != 0 }

func (p *params) size() int64 { return int64(p.Sectors) * sectorSize }

// fit returns why a disk cannot stand behind a device that was made with p.
func (p *params) fit(g *block.Geometry) error {
	switch {
	case 1<<p.LogicalShift != g.BlockSize:
		return fmt.Errorf("it has blocks of %d bytes, and the LUN of %d", 1<<p.LogicalShift, g.BlockSize)
	case p.size() > g.Size:
		return fmt.Errorf("it has %d bytes, and the LUN only %d", p.size(), g.Size)
	case p.hasTuples() && g.PIType == pi.None:
		return fmt.Errorf("it carries tuples, and this login has no PI")
	case p.hasTuples() && p.Integrity.Flags != integrityOf(g).Flags:
		return fmt.Errorf("its tuples are not of the LUN's PI type, %d", g.PIType)
	}
	return nil
}
