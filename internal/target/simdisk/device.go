package simdisk

import (
	"os"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/internal/target/vfs"
)

// MakeDevice turns the file at path into a block device that has this ID, or none.
func (d *Disk) MakeDevice(path, id string) {
	d.locked(func() { d.current()[path].device = &vfs.Device{ID: id, SectorSize: d.sectorSize} })
}

func (p *process) OpenDevice(path string, readOnly bool) (vfs.File, vfs.Device, error) {
	flags := os.O_RDWR
	if readOnly {
		flags = os.O_RDONLY
	}
	opened, _ := p.Open(path, flags)
	f, ok := opened.(*file)
	if !ok || f.inode.device == nil {
		return nil, vfs.Device{}, vfs.ErrNotDevice
	}
	if f.Lock() != nil {
		return nil, vfs.Device{}, pathError("open", path, unix.EBUSY)
	}
	return device{f}, *f.inode.device, nil
}

// device shows no holes, and has neither a size that it could set nor attributes.
type device struct{ *file }

func (device) Truncate(int64) error            { return unix.EINVAL }
func (device) SetAttr(string, []byte) error    { return unix.EPERM }
func (d device) SizeByName() (int64, error)    { return d.Size() }
func (d device) NextHole(int64) (int64, error) { return d.Size() }

func (device) NextAllocated(off int64) (int64, error) { return off, nil }

func (d device) NextData(off int64) (int64, error) {
	size, err := d.Size()
	if err == nil && off >= size {
		err = unix.ENXIO
	}
	return off, err
}
