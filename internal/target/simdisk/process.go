package simdisk

import (
	"fmt"
	"io/fs"
	"maps"
	"os"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/internal/target/vfs"
)

// Process returns the file system as a new process sees it, until the next Kill
// or PowerLoss. Any path is a name in its one folder.
func (d *Disk) Process() vfs.FS {
	d.mu.Lock()
	defer d.mu.Unlock()
	return &process{d, d.life, fmt.Sprint("boot-", d.boot)}
}

type process struct {
	disk *Disk
	life int
	boot string
}

// look runs a call that changes nothing.
func (p *process) look(do func() error) error {
	p.disk.mu.Lock()
	defer p.disk.mu.Unlock()
	if p.life != p.disk.life {
		return ErrDead
	}
	return do()
}

// change runs any other call.
func (p *process) change(call, path string, do func() error) error {
	d := p.disk
	var hook func(call, path string) error
	err := p.look(func() error {
		hook = d.hook
		return nil
	})
	if hook != nil {
		err = hook(call, path)
	}
	if err != nil {
		return err
	}
	return p.look(func() error {
		for d.frozen && p.life == d.life {
			d.thawed.Wait()
		}
		if p.life != d.life {
			return ErrDead
		}
		return do()
	})
}

func pathError(op, path string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: op, Path: path, Err: err}
}

// link points path at n, or removes it if n is nil, in a new version of the names.
func (d *Disk) link(path string, n *inode) {
	names := maps.Clone(d.current())
	if old := names[path]; old != nil {
		for _, p := range old.pages {
			if p.cached != nil {
				d.free++
			}
		}
	}
	if names[path] = n; n == nil {
		delete(names, path)
	}
	d.names = append(d.names, names)
}

func (p *process) Open(path string, flags int) (vfs.File, error) {
	d, f := p.disk, &file{process: p, name: path, writable: flags&unix.O_ACCMODE != os.O_RDONLY}
	open := func() error {
		switch f.inode = d.current()[path]; {
		case f.inode != nil && flags&os.O_EXCL != 0:
			return unix.EEXIST
		case f.inode != nil:
		case flags&os.O_CREATE == 0:
			return unix.ENOENT
		default:
			f.inode = newInode()
			d.link(path, f.inode)
		}
		return nil
	}
	var err error
	if flags&os.O_CREATE != 0 {
		err = p.change("create", path, open)
	} else {
		err = p.look(open)
	}
	if err != nil {
		return nil, pathError("open", path, err)
	}
	return f, nil
}

func (p *process) MakeDir(string) error { return nil }

func (p *process) Size(path string) (int64, error) {
	f, err := p.Open(path, os.O_RDONLY)
	if err != nil {
		return 0, err
	}
	return f.Size()
}

func (p *process) Resolve(path string) (string, error) { return path, nil }

func (p *process) Remove(path string) error {
	return pathError("remove", path, p.change("remove", path, func() error {
		if p.disk.current()[path] == nil {
			return unix.ENOENT
		}
		p.disk.link(path, nil)
		return nil
	}))
}

func (p *process) Rename(from, to string) error {
	return pathError("rename", from, p.change("rename", to, func() error {
		n := p.disk.current()[from]
		if n == nil {
			return unix.ENOENT
		}
		p.disk.link(to, n)
		delete(p.disk.current(), from)
		return nil
	}))
}

func (p *process) SyncDir(path string) error {
	return pathError("sync the folder of", path, p.change("syncdir", path, func() error {
		p.disk.names = []map[string]*inode{p.disk.current()}
		return nil
	}))
}

func (p *process) Identify(path string) (id vfs.Identity) {
	_ = p.look(func() error {
		if n := p.disk.current()[path]; n != nil {
			id = vfs.Identity{File: fmt.Sprintf("%p", n), Mount: fmt.Sprint(p.disk.faults.PowerLosses)}
		}
		return nil
	})
	return id
}

func (p *process) BootID() string { return p.boot }
