package repair

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/internal/base/diskimage"
	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/tool/scrub"
)

// Copy is a raw backup or mirror of the LUN.
type Copy struct {
	Size int64
	unit int // reads are in multiples of it
	// read fills p. It wraps errBadCopy if other bytes may well be readable.
	read func(p []byte, off int64) error
}

var errBadCopy = errors.New("the copy is damaged there")

// OpenFile opens a file or a block device. The caller closes it.
func OpenFile(path string) (Copy, io.Closer, error) {
	info, err := os.Stat(path)
	if err != nil {
		return Copy{}, nil, err
	}
	isDevice, flags := info.Mode().Type() == fs.ModeDevice, os.O_RDONLY
	if isDevice { // a mirror's cached pages may be stale, and one bad sector would cost a whole page
		flags |= unix.O_DIRECT
	} else if !info.Mode().IsRegular() {
		return Copy{}, nil, exit.Errorf(exit.BadArgument, "%s is neither a file nor a block device, and a repair must read it at any offset", path)
	}
	f, err := os.OpenFile(path, flags, 0)
	if err != nil {
		return Copy{}, nil, err
	}
	c := Copy{unit: 1, read: func(p []byte, off int64) error { return readFile(f, p, off) }}
	if c.Size, err = f.Seek(0, io.SeekEnd); err == nil && isDevice {
		c.unit, err = unix.IoctlGetInt(int(f.Fd()), unix.BLKSSZGET)
	}
	if err != nil {
		return Copy{}, nil, errors.Join(fmt.Errorf("find the size of %s: %w", path, err), f.Close())
	}
	return c, f, nil
}

// readFile goes through whole pages of memory, as O_DIRECT demands.
func readFile(f *os.File, p []byte, off int64) error {
	aligned, err := unix.Mmap(-1, 0, len(p), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		return err
	}
	_, err = f.ReadAt(aligned, off)
	copy(p, aligned)
	for _, errno := range []unix.Errno{unix.EIO, unix.EILSEQ, unix.ENODATA, unix.EBADMSG, unix.EUCLEAN} {
		if errors.Is(err, errno) {
			err = fmt.Errorf("%w: %w", errBadCopy, err)
		}
	}
	return errors.Join(err, unix.Munmap(aligned))
}

// CopyOn returns the copy on another LUN. If that has PI, only blocks that pass it can be read.
func CopyOn(d block.Disk) Copy {
	g := d.Geometry()
	return Copy{Size: g.Size, unit: g.BlockSize, read: func(p []byte, off int64) error {
		err := block.Do(d, block.Request{Op: block.OpRead, Off: off, Size: int64(len(p)), Buf: p})
		if scrub.BlamesBlocks(err) {
			return fmt.Errorf("%w: %w", errBadCopy, err)
		} else if err != nil {
			return scrub.Explain(err)
		}
		return nil
	}}
}

// readAt reads any bytes inside the copy.
func (c Copy) readAt(p []byte, off int64) error {
	skip := int(off % int64(c.unit))
	whole := make([]byte, (skip+len(p)+c.unit-1)/c.unit*c.unit)
	err := c.read(whole, off-int64(skip))
	copy(p, whole[skip:])
	return err
}

// readCopy returns that many blocks of that size, and for each the reason if it is missing.
func readCopy(c Copy, off int64, size, blocks int) (data []byte, faults []scrub.Outcome, err error) {
	data, faults = make([]byte, blocks*size), make([]scrub.Outcome, blocks)
	if off+int64(len(data)) <= c.Size && c.readAt(data, off) == nil {
		return data, faults, nil
	}
	for i := range faults {
		if at := off + int64(i*size); at+int64(size) > c.Size {
			faults[i] = scrub.CopyTooShort
		} else if err := c.readAt(data[i*size:][:size], at); errors.Is(err, errBadCopy) {
			faults[i] = scrub.CopyUnreadable
		} else if err != nil {
			return nil, nil, fmt.Errorf("read the copy: %w", err)
		}
	}
	return data, faults, nil
}

var compressors = map[string]string{"gzip": "\x1f\x8b\x08", "zstd": "\x28\xb5\x2f\xfd", "xz": "\xfd7zXZ\x00"}

// container describes a file that starts with head, if its bytes are not where the LUN has them.
func container(head []byte) (what, advice string) {
	if format := diskimage.Format(head); format != "" {
		return "a " + format + " image", `make a raw one with "qemu-img convert -O raw"`
	}
	for name, magic := range compressors {
		if bytes.HasPrefix(head, []byte(magic)) {
			return "compressed with " + name, "unpack it first"
		}
	}
	return "", ""
}

// Check refuses a copy, called name, that cannot be one of d. It warns of one that serves only in part.
func (c Copy) Check(ctx context.Context, name string, d scrub.Disk) (warning string, err error) {
	info := d.Info()
	head := make([]byte, min(c.Size, diskimage.HeadLen))
	if len(head) > 0 && c.Size != info.Size && c.readAt(head, 0) == nil {
		if what, advice := container(head); what != "" {
			_, own, _ := scrub.Examine(ctx, d, 0) // a LUN can hold such a format itself
			if holds, _ := container(own); holds != what {
				return "", exit.Errorf(exit.BadArgument, "%s is %s, and a repair needs a raw copy; %s", name, what, advice)
			}
		}
	}
	switch {
	case c.Size < int64(info.BlockSize):
		return "", exit.Errorf(exit.BadArgument, "%s has %d bytes, which is not one block of the LUN", name, c.Size)
	case c.Size < info.Size:
		return fmt.Sprintf("%s has %d bytes and the LUN %d, so nothing from LBA %d on can be mended", name, c.Size, info.Size, c.Size/int64(info.BlockSize)), nil
	}
	return "", nil
}

// RefuseSelf fails if the copy with that name, which is the LUN of other, is v itself.
func (v Volume) RefuseSelf(name string, other Volume) error {
	if !v.is(other) {
		return nil
	}
	return exit.Errorf(exit.BadArgument, "%s has this LUN's identity, so it is the LUN itself and has the same bad blocks; "+
		"give a backup or a mirror, or the image file of a clone", name)
}
