package lun

import (
	"fmt"
	"math"
	"math/bits"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/scsi"
	"github.com/iserctl/iserctl/pi"
)

const (
	minBlockSize, maxBlockSize = 512, 4096

	// maxData is the most data in one command. It is also the most wire bytes for
	// a target that states no limit, because several fail above it.
	maxData = 512 << 10
	// maxWire is maxData with the tuples of the smallest blocks.
	maxWire = maxData + maxData/minBlockSize*pi.TupleLen
)

// format says how requests become commands. It never changes for an open Disk.
type format struct {
	blockSize int
	piType    pi.Type   // in use
	maxBlocks int       // in one READ or WRITE
	width     *cdbWidth // the one part that is learnt later
	model     string
	mode      scsi.Mode
	provisioning
}

// newFormat decides how to use a LUN over a session that moves up to wire bytes a command.
func newFormat(f *findings, mode PIMode, wire int) (format, error) {
	size := f.capacity.BlockSize
	if size < minBlockSize || size > maxBlockSize || size&(size-1) != 0 {
		return format{}, fmt.Errorf("the LUN has blocks of %d bytes, and a disk needs 512, 1024, 2048 or 4096; format it again on the target", size)
	}
	piType, err := choosePI(f, mode)
	if err != nil {
		return format{}, err
	}
	stride := stride(size, piType)
	stated := int(min(f.limits.MaxTransfer, math.MaxUint16))
	if stated == 0 {
		stated = maxData / stride
	}
	blocks := min(stated, maxData/size, wire/stride)
	if blocks == 0 {
		return format{}, fmt.Errorf("transfers are limited to %d bytes, less than one block of %d", wire, stride)
	}
	return format{
		blockSize: size,
		piType:    piType,
		maxBlocks: 1 << (bits.Len(uint(blocks)) - 1), // a power of two keeps the parts of a request aligned
		width:     newCDBWidth(f),
		model:     f.model(),
		mode:      f.mode,

		provisioning: newProvisioning(f),
	}, nil
}

// geometry describes the LUN as f uses it, but for its size.
func (f *format) geometry(found *findings, readOnly bool) block.Geometry {
	size, limits := int64(f.blockSize), &found.limits
	g := block.Geometry{
		BlockSize: f.blockSize, ReadOnly: readOnly,
		Trim: !readOnly && f.unmapBlocks > 0, WriteZeroes: !readOnly,
		PIType: f.piType, MaxSegments: maxSegments, Extents: true, FastZero: !readOnly,
		StorageOwnsTags: f.piType != pi.None && found.control.TargetOwnsTags,

		PhysicalBlockSize:  f.blockSize << found.capacity.PhysicalExponent,
		OptimalGranularity: size * int64(limits.OptimalGranularity),
		OptimalTransfer:    size * int64(limits.OptimalTransfer),
		MaxTransfer:        size * int64(f.maxBlocks),
	}
	if g.Trim {
		g.MaxTrim = size * int64(f.unmapBlocks)
		g.TrimGranularity, g.TrimAlignment = size*int64(limits.UnmapGranularity), size*int64(limits.UnmapAlignment)
	}
	return g
}

// blocksIn is a division by the block size, which is a power of two.
func (f *format) blocksIn(bytes int64) int64 { return bytes >> bits.TrailingZeros(uint(f.blockSize)) }

// stride returns the bytes of a block on the wire.
func stride(blockSize int, piType pi.Type) int {
	if piType == pi.None {
		return blockSize
	}
	return blockSize + pi.TupleLen
}

// formattedPI returns the protection that the LUN reports. Without both of its
// signs, a target may take a PROTECT field and still move no tuples.
func (f *findings) formattedPI() pi.Type {
	if !f.inquiry.Protect {
		return pi.None
	}
	return f.capacity.PIType
}

func choosePI(f *findings, mode PIMode) (pi.Type, error) {
	has := f.formattedPI()
	switch {
	case mode == PIOff, mode == PIAuto && has == pi.None:
		return pi.None, nil
	case has == pi.None:
		return pi.None, ErrNoPI
	}
	// Going on without PI would be a silent downgrade, so PIAuto refuses these too.
	if f.capacity.PIExponent != 0 {
		return pi.None, fmt.Errorf("the LUN has %d tuples in each block, and only one is supported; turn PI off to use it",
			1<<f.capacity.PIExponent)
	}
	if err := (pi.Params{Type: has, BlockSize: f.capacity.BlockSize}).Validate(); err != nil {
		return pi.None, fmt.Errorf("the LUN's protection is not supported: %w; turn PI off to use it", err)
	}
	return has, nil
}

// rw fills t with a READ or WRITE of data. With PI in use, tuples are inserted
// or stripped on the way, and protect says what the target checks.
func (f *format) rw(t *iscsi.Task, rw scsi.RW, data []byte, protect scsi.Protect) {
	t.Transfer = iscsi.Transfer{Write: rw.Write, Data: data}
	if f.piType != pi.None {
		rw.Protect = protect
		t.Signature = pi.Signature{Params: f.params(rw.LBA), Wire: true}
	}
	f.putCDB(&t.CDB, &rw)
}

// params returns the protection of the blocks from lba on. Like Linux, we write
// application tag 0 and do not compare it, and give type 2 the tags of type 1.
func (f *format) params(lba uint64) pi.Params { return f.callerParams(lba, &block.Protection{}) }

// callerParams is params with the checks that a request asks for.
func (f *format) callerParams(lba uint64, asked *block.Protection) (p pi.Params) {
	f.putParams(&p, lba, asked)
	return p
}

// putParams fills in p, which is zero. Like putCDB it works in place: the processor stalls
// on the copy of a struct whose small fields it has just stored.
func (f *format) putParams(p *pi.Params, lba uint64, asked *block.Protection) {
	check := pi.FieldGuard
	if f.piType != pi.Type3 {
		p.RefTag, check = uint32(lba), check|pi.FieldRefTag
	}
	if asked.AppMask != 0 && asked.Ignore&pi.FieldAppTag == 0 {
		p.AppTag, p.AppMask, check = asked.AppTag, asked.AppMask, check|pi.FieldAppTag
	}
	p.Type, p.BlockSize, p.Check = f.piType, f.blockSize, check&^asked.Ignore
}

// protectFor has the target make the checks of p, as far as the PROTECT field can say them.
func protectFor(p *pi.Params) scsi.Protect {
	guard, refTag := p.Check&pi.FieldGuard != 0, p.Check&pi.FieldRefTag != 0
	switch {
	case p.Type == pi.None:
		return scsi.ProtectNone
	case guard && (refTag || p.Type == pi.Type3):
		return scsi.ProtectAll
	case guard:
		return scsi.ProtectGuard
	case refTag:
		return scsi.ProtectTags
	}
	return scsi.ProtectUnchecked
}

func (f *format) putCDB(c *scsi.CDB, rw *scsi.RW) {
	if f.piType == pi.Type2 {
		rw.RefTag = uint32(rw.LBA)
		*c = rw.CDB32()
		return
	}
	if f.width.short.Load() {
		if cdb, fits := rw.CDB10(); fits {
			*c = cdb
			return
		}
	}
	rw.PutCDB16(c)
}
