package vhostblk

import (
	"math"
	"math/bits"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/internal/frontend/vhost"
	"github.com/iserctl/iserctl/internal/frontend/vhostdisk"
)

// The feature bits of virtio-blk.
const (
	featureSegMax      = 1 << 2
	featureReadOnly    = 1 << 5
	featureBlockSize   = 1 << 6
	featureFlush       = 1 << 9
	featureTopology    = 1 << 10
	featureConfigCache = 1 << 11
	featureMultiQueue  = 1 << 12
	featureDiscard     = 1 << 13
	featureWriteZeroes = 1 << 14
)

// The fields of the configuration (virtio 1.2, 5.2.4).
const (
	capacityAt         = 0
	segMaxAt           = 12
	blockSizeAt        = 20
	physicalExponentAt = 24
	minIOAt            = 26
	optimalIOAt        = 28
	writeBackAt        = 32
	queuesAt           = 34
	maxDiscardAt       = 36
	discardRangesAt    = 40
	discardAlignmentAt = 44
	maxZeroesAt        = 48
	zeroesRangesAt     = 52
	zeroesMayUnmapAt   = 56
	configLen          = 60
)

// sectorLen is the unit of addresses, whatever the size of a block.
const sectorLen = 512

// segMax fits a request into QEMU's usual queue of 128. A driver reads it before we learn the size.
const segMax = 128 - 2

// featuresOf offers a write cache for every disk, so that the guest flushes even if the LUN gains one later.
func featuresOf(g *block.Geometry) uint64 {
	features := uint64(vhost.FeatureEventIndex | featureSegMax | featureBlockSize | featureTopology | featureMultiQueue | featureFlush | featureConfigCache)
	if g.ReadOnly {
		return features | featureReadOnly
	}
	if g.Trim {
		features |= featureDiscard
	}
	if g.WriteZeroes {
		features |= featureWriteZeroes
	}
	return features
}

func configOf(g *block.Geometry, size int64) []byte {
	b, blockSize := make([]byte, configLen), int64(g.BlockSize)
	le.PutUint64(b[capacityAt:], uint64(size/sectorLen))
	le.PutUint32(b[segMaxAt:], segMax)
	le.PutUint32(b[blockSizeAt:], uint32(blockSize))
	b[physicalExponentAt] = byte(bits.Len(uint(max(g.PhysicalBlockSize/g.BlockSize, 1))) - 1)
	if blocks := g.OptimalGranularity / blockSize; blocks <= math.MaxUint16 {
		le.PutUint16(b[minIOAt:], uint16(blocks))
	}
	if g.OptimalTransfer <= block.MaxPayload {
		le.PutUint32(b[optimalIOAt:], uint32(g.OptimalTransfer/blockSize))
	}
	le.PutUint16(b[queuesAt:], maxQueues)
	le.PutUint32(b[maxDiscardAt:], vhostdisk.MaxTrim/sectorLen)
	le.PutUint32(b[discardRangesAt:], 1)
	le.PutUint32(b[discardAlignmentAt:], uint32(min(max(g.TrimGranularity, blockSize), vhostdisk.MaxTrim)/sectorLen))
	le.PutUint32(b[maxZeroesAt:], vhostdisk.MaxZeroes/sectorLen)
	le.PutUint32(b[zeroesRangesAt:], 1)
	if g.Trim {
		b[zeroesMayUnmapAt] = 1
	}
	return b
}
