package simdisk

import (
	"cmp"
	"errors"
	"math"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/internal/target/vfs"
)

// file is a descriptor. The Disk's lock guards it.
type file struct {
	process  *process
	inode    *inode
	name     string
	writable bool
}

func (f *file) Name() string { return f.name }

func (f *file) change(call string, do func(*Disk, *inode) error) error {
	return f.process.change(call, f.name, func() error {
		d := f.process.disk
		switch {
		case !f.writable:
			return unix.EBADF
		case d.failing():
			d.faults.WriteErrors++
			return unix.EIO
		}
		return do(d, f.inode)
	})
}

func (d *Disk) failing() bool { return d.failRate > 0 && d.rand.Float64() < d.failRate }

func (d *Disk) noSpace() error {
	d.faults.NoSpace++
	return unix.ENOSPC
}

func (f *file) Pread(b []byte, off int64) (done int, err error) {
	err = f.process.look(func() error {
		b = b[:max(min(int64(len(b)), f.inode.size()-off), 0)]
		for ; done < len(b); off = (off/pageSize + 1) * pageSize {
			done += copy(b[done:], cmp.Or(f.inode.cached(off/pageSize), &hole)[off%pageSize:])
		}
		return nil
	})
	return done, err
}

func (f *file) ReadCached(b []byte, off int64) bool {
	n, err := f.Pread(b, off)
	return err == nil && n == len(b)
}

func (f *file) Pwrite(b []byte, off int64) (done int, err error) {
	err = f.change("write", func(d *Disk, n *inode) error {
		for done < len(b) && d.take(n, off/pageSize) {
			c := n.cached(off / pageSize).clone()
			copied := copy(c[off%pageSize:], b[done:])
			d.set(n, off/pageSize, c)
			if done, off = done+copied, off+int64(copied); off > n.size() {
				n.sizes = append(n.sizes, off)
			}
		}
		if done == 0 && len(b) > 0 {
			return d.noSpace()
		}
		return nil
	})
	return done, err
}

func (f *file) Sync() (err error) {
	return f.process.change("sync", f.name, func() error {
		d, n := f.process.disk, f.inode
		if len(n.dirty) > 0 && d.failing() {
			d.writeSome(n)
			d.faults.SyncErrors++
			err = unix.EIO
		}
		d.free += n.borrowed
		n.sync()
		return err
	})
}

func (f *file) Evict() error {
	return f.process.look(func() error {
		f.inode.evict()
		return nil
	})
}

func (f *file) Size() (size int64, err error) {
	err = f.process.look(func() error {
		size = f.inode.size()
		return nil
	})
	return size, err
}

func (f *file) SizeByName() (size int64, err error) {
	err = f.process.look(func() error {
		if f.process.disk.current()[f.name] != f.inode {
			return vfs.ErrMoved
		}
		size = f.inode.size()
		return nil
	})
	return size, err
}

func (f *file) Truncate(size int64) error {
	return f.change("truncate", func(d *Disk, n *inode) error {
		if err := d.zero(n, size, math.MaxInt64); err != nil {
			return err
		}
		n.sizes = append(n.sizes, size)
		return nil
	})
}

func (f *file) Allocate(off, size int64) error {
	return f.change("allocate", func(d *Disk, n *inode) error {
		for i := off / pageSize; i*pageSize < off+size; i++ {
			if n.cached(i) != nil {
				continue
			}
			if !d.take(n, i) {
				return d.noSpace()
			}
			d.set(n, i, new(content))
		}
		return nil
	})
}

func (f *file) Punch(off, size int64) error {
	return f.change("punch", func(d *Disk, n *inode) error { return d.zero(n, off, off+size) })
}

func (f *file) NextData(off int64) (next int64, err error) {
	err = f.process.look(func() error {
		next = math.MaxInt64
		for i, p := range f.inode.pages {
			if p.cached != nil && i >= off/pageSize {
				next = min(next, max(off, i*pageSize))
			}
		}
		if next >= f.inode.size() {
			return unix.ENXIO
		}
		return nil
	})
	return next, err
}

func (f *file) NextAllocated(off int64) (int64, error) {
	next, err := f.NextData(off)
	if errors.Is(err, unix.ENXIO) {
		next, err = f.Size()
	}
	return max(next, off), err
}

func (f *file) NextHole(off int64) (int64, error) {
	err := f.process.look(func() error {
		for f.inode.cached(off/pageSize) != nil {
			off = (off/pageSize + 1) * pageSize
		}
		off = min(off, f.inode.size())
		return nil
	})
	return off, err
}

func (f *file) Room() (free int64, known bool) {
	d := f.process.disk
	d.locked(func() { free, known = int64(d.free)*pageSize, d.full })
	return free, known
}

func (*file) InMemory() bool            { return false }
func (*file) Map(int64) ([]byte, error) { return nil, unix.ENODEV }

func (f *file) Lock() error {
	return f.process.look(func() error {
		if holder := f.inode.lockedBy; holder != nil && holder != f && holder.process.life == f.process.life {
			return unix.EWOULDBLOCK
		}
		f.inode.lockedBy = f
		return nil
	})
}

func (f *file) Close() error {
	f.process.disk.locked(func() {
		if f.writable = false; f.inode.lockedBy == f {
			f.inode.lockedBy = nil
		}
	})
	return nil
}

func (f *file) Attr(name string, b []byte) (n int, err error) {
	err = f.process.look(func() error {
		n = copy(b, f.inode.attrs[name])
		return nil
	})
	return n, err
}

// SetAttr needs no room, as on a btrfs that has space for metadata only.
func (f *file) SetAttr(name string, value []byte) error {
	return f.change("attribute", func(_ *Disk, n *inode) error {
		n.attrs[name] = value
		return nil
	})
}
