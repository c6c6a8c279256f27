package store

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/iserctl/iserctl/internal/base/diskimage"
	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/target/vfs"
	"github.com/iserctl/iserctl/pi"
)

// What a new LUN gets where Options says nothing.
const (
	DefaultSize      = 1 << 30
	DefaultBlockSize = 512
	DefaultPIType    = pi.Type1
)

// Options holds the flags that the user gave. A zero field was not given, and
// takes its value from the files or else from the defaults.
type Options struct {
	Size      int64 // bytes; an existing LUN grows to it
	BlockSize int   // 512 or 4096
	PIType    *pi.Type
	ReadOnly  bool

	// StateDir is the folder for the LUN's other files, which otherwise lie beside
	// the image. A block device needs it.
	StateDir string
	// Protect gives tuples to the blocks that have none. Open starts that work in
	// the background, and Close ends it.
	Protect bool

	// Logf, if set, hears what Open makes and repairs, and how Protect gets on.
	// Warnf hears what needs the operator's attention, and defaults to Logf. Any
	// goroutine may call them until Close returns.
	Logf, Warnf func(format string, args ...any)

	// For tests: another file system than the real one, and smaller regions of the
	// dirty map, in bytes, a multiple of the block size.
	FS         vfs.FS
	RegionSize int
}

// newType is the PI type for a LUN that gets one now.
func (o Options) newType() pi.Type {
	if o.PIType != nil {
		return *o.PIType
	}
	return DefaultPIType
}

func badOption(format string, args ...any) error {
	return exit.Errorf(exit.BadArgument, format, args...)
}

// found is what is on disk at a LUN's site. Each size may be absent.
type found struct {
	fs vfs.FS
	site
	lastSize                                  int64 // what the serving file records, or 0
	imageSize, tuplesSize, metaLen, growthLen int64
}

func statFiles(fsys vfs.FS, s site, imageSize int64) (f found, err error) {
	f.fs, f.site, f.imageSize = fsys, s, imageSize
	if f.tuplesSize, err = fileSize(fsys, s.base+tuplesSuffix); err != nil {
		return f, err
	}
	if f.metaLen, err = fileSize(fsys, s.base+metaSuffix); err != nil {
		return f, err
	}
	if f.growthLen, err = fileSize(fsys, s.base+growthSuffix); err != nil {
		return f, err
	}
	for _, suffix := range []string{intentSuffix, dirtySuffix, servingSuffix, toldSuffix, protectingSuffix, zeroedSuffix} {
		if _, err := fileSize(fsys, s.base+suffix); err != nil { // opening a FIFO would hang
			return f, err
		}
	}
	f.lastSize = lastSize(fsys, s.base+servingSuffix)
	return f, nil
}

// plan is a LUN as it will be served. A new or adopted one has no id yet.
type plan struct {
	found
	format
	size  int64
	ready uint64 // the blocks that an existing LUN had before it grew
	// convertTo is the type that an existing LUN without PI is to get first, or None.
	convertTo pi.Type
}

func (p *plan) blocks() uint64 { return uint64(p.size / int64(p.blockSize)) }

// makePlan reconciles o with the files at s, and changes nothing.
func makePlan(s site, imageSize int64, o Options) (p plan, err error) {
	switch {
	case o.Size < 0:
		return p, badOption("--size must be positive")
	case o.BlockSize != 0 && !validBlockSize(o.BlockSize):
		return p, badOption("--block-size is 512 or 4096, not %d", o.BlockSize)
	case o.PIType != nil && *o.PIType > pi.Type3:
		return p, badOption("--pi-type is 0, 1, 2 or 3, not %d", *o.PIType)
	case o.Protect && o.PIType != nil && *o.PIType == pi.None:
		return p, badOption("--protect makes tuples, and --pi-type 0 has none; leave one out")
	}
	if p.found, err = statFiles(o.FS, s, imageSize); err != nil {
		return p, err
	}
	if err := p.settleSize(o); err != nil {
		return p, err
	}
	if p.metaLen != absent {
		err = p.followMeta(o)
	} else {
		err = p.chooseFormat(o)
	}
	if err != nil {
		return p, err
	}
	return p, p.checkSizes()
}

func (p *plan) settleSize(o Options) error {
	if p.device != nil {
		return p.settleDeviceSize(o)
	}
	p.size = p.imageSize
	switch {
	case p.imageSize > 0 && (o.Size == 0 || o.Size == p.imageSize):
		return nil
	case p.imageSize > 0 && o.Size < p.imageSize:
		return badOption("%s has %d bytes, not %d, and a LUN never shrinks; leave out --size, or name a new file",
			p.imagePath, p.imageSize, o.Size)
	case p.imageSize > 0 && (p.metaLen == absent || o.ReadOnly):
		return badOption("%s has %d bytes, not %d, and only a writable LUN that was served before is enlarged; "+
			"leave out --size, or name a new file", p.imagePath, p.imageSize, o.Size)
	case p.imageSize > 0:
		p.size = o.Size
		return nil
	case p.metaLen != absent || p.tuplesSize != absent:
		// A new image would take over the old one's identity or tuples.
		return fmt.Errorf("%s is missing or empty, but the rest of its LUN is there; "+
			"restore it, or remove %s and %s to start a new LUN", p.imagePath, p.base+metaSuffix, p.base+tuplesSuffix)
	}
	p.size = cmp.Or(o.Size, DefaultSize)
	return nil
}

func (p *plan) followMeta(o Options) error {
	meta := p.base + metaSuffix
	b, err := readHead(p.fs, meta, maxMetaLen)
	if err != nil {
		return err
	}
	p.format, err = parseMeta(b)
	switch {
	case errors.As(err, new(newerError)):
		return fmt.Errorf("%s %w", meta, err)
	case err != nil:
		return fmt.Errorf("%s is damaged: %w; restore it, or remove it and give --block-size and --pi-type "+
			"to serve the same blocks under a new identity", meta, err)
	case o.BlockSize != 0 && o.BlockSize != p.blockSize:
		return badOption("%s has %d-byte blocks, not %d; leave out --block-size, or name a new file",
			p.imagePath, p.blockSize, o.BlockSize)
	case o.Protect && p.piType == pi.None:
		p.convertTo = o.newType()
	case o.PIType != nil && *o.PIType != p.piType && p.piType == pi.None:
		return badOption("%s has PI type 0, not %d; add --protect to convert it, leave out --pi-type, or name a new file",
			p.imagePath, *o.PIType)
	case o.PIType != nil && *o.PIType != p.piType:
		return badOption("%s has PI type %d, not %d, and --protect converts only type 0; leave out --pi-type, or name a new file; "+
			"if its tuples were adopted as the wrong type, remove %s", p.imagePath, p.piType, *o.PIType, meta)
	}
	return nil
}

// chooseFormat decides for a new LUN, a raw image, or an image with LIO's tuples.
func (p *plan) chooseFormat(o Options) (err error) {
	p.blockSize, p.piType = cmp.Or(o.BlockSize, DefaultBlockSize), o.newType()
	if o.BlockSize == 0 && p.device != nil && p.device.SectorSize >= 4096 { // its partition table counts in those
		p.blockSize = 4096
	}
	if p.tuplesSize == absent {
		p.sparse = p.piType != pi.None && tupleOffset(p.blocks()) > maxDenseTuples
		return nil
	}
	tuples := p.base + tuplesSuffix
	if p.piType == pi.None {
		return badOption("--pi-type 0 would leave the tuples in %s out of date; leave out the flag, or remove that file", tuples)
	}
	for _, blockSize := range []int{512, 4096} {
		if p.tuplesSize != p.size/int64(blockSize)*pi.TupleLen {
			continue
		}
		if o.BlockSize != 0 && o.BlockSize != blockSize {
			return badOption("%s has the tuples of %d-byte blocks, not %d; leave out --block-size", tuples, blockSize, o.BlockSize)
		}
		p.blockSize = blockSize
		if p.tuplesSize > maxDenseTuples { // ours, if it has lost its meta file; LIO leaves no holes
			p.sparse, err = hasHole(p.fs, tuples, p.tuplesSize)
		}
		return err
	}
	return fmt.Errorf("%s has %d bytes, which is not 8 for each block of %s (%d bytes); "+
		"remove it to serve the blocks unchecked until they are rewritten", tuples, p.tuplesSize, p.imagePath, p.size)
}

func (p *plan) checkSizes() error {
	blockSize := int64(p.blockSize)
	if p.device != nil && p.size >= blockSize { // nobody can pad it
		p.size -= p.size % blockSize
		p.imageSize = p.size
	}
	switch {
	case p.imageSize > 0 && p.imageSize%blockSize != 0:
		return p.raggedError()
	case p.size%blockSize != 0:
		return badOption("--size %d is not a multiple of the block size %d; use %d",
			p.size, p.blockSize, roundUp(p.size, p.blockSize))
	case p.metaLen == absent:
		return nil
	case p.piType != pi.None && p.tuplesSize == absent:
		return fmt.Errorf("%s is missing, and %s has PI type %d; restore it, or remove %s "+
			"to serve the blocks under a new identity, unchecked until they are rewritten",
			p.base+tuplesSuffix, p.imagePath, p.piType, p.base+metaSuffix)
	}
	return p.findGrowth()
}

// raggedError is for an image that ends inside a block, as a new qcow2 file does.
func (p *plan) raggedError() error {
	head, _ := readHead(p.fs, p.imagePath, diskimage.HeadLen)
	if name := diskimage.Format(head); name != "" {
		return badOption("%s looks like a %s image, and only raw blocks can be served; %s", p.imagePath, name, convertAdvice)
	}
	return partialBlockError(p.imagePath, p.imageSize, p.blockSize)
}

func partialBlockError(path string, size int64, blockSize int) error {
	return badOption("%s has %d bytes, which is not a multiple of the block size %d; pad it with truncate -s %d",
		path, size, blockSize, roundUp(size, blockSize))
}

func roundUp(size int64, blockSize int) uint64 {
	return uint64(size-size%int64(blockSize)) + uint64(blockSize)
}
