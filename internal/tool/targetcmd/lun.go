package targetcmd

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/iserctl/iserctl/internal/base/size"
	"github.com/iserctl/iserctl/internal/target"
	"github.com/iserctl/iserctl/internal/target/store"
	"github.com/iserctl/iserctl/internal/tool/targetconfig"
)

// lun is an open LUN.
type lun struct {
	*store.LUN
	number int
	config atomic.Pointer[targetconfig.LUN]

	// work is held while it grows or closes, which lasts for ever on a disk that hangs.
	work    sync.Mutex
	closed  bool
	waiting atomic.Bool // a growth waits for work, and will see the latest config
}

func (o Options) forStore(c targetconfig.LUN) store.Options {
	return store.Options{
		Size: int64(c.Size), BlockSize: c.BlockSize, PIType: c.PIType,
		ReadOnly: c.ReadOnly, Protect: c.Protect, StateDir: c.StateDir, FS: o.fs[c.Path],
	}
}

// look finds what stands in the way of opening a LUN, and changes nothing.
func (o Options) look(c targetconfig.LUN) (store.Preview, error) {
	p, err := store.Look(c.Path, o.forStore(c))
	if p.Creates && !c.Create {
		return p, c.Errorf("path", "%s is missing or empty; check the path and its mount, "+
			"or add create = true and a size to make a blank disk", c.Path)
	}
	return p, c.Explain("path", err)
}

// open is [store.OpenOnTrial].
func (o Options) open(c targetconfig.LUN, log target.Log) (l *lun, abandon func() error, err error) {
	with := o.forStore(c)
	with.Logf = func(format string, args ...any) { log.Infof("LUN %d: %s", c.Number, fmt.Sprintf(format, args...)) }
	with.Warnf = func(format string, args ...any) { log.Warnf("LUN %d: %s", c.Number, fmt.Sprintf(format, args...)) }
	removeFolders := folderUndo(c.StateDir)
	opened, undo, err := store.OpenOnTrial(c.Path, with)
	if err != nil {
		removeFolders()
		return nil, nil, c.Explain("path", explainTooLarge(err))
	}
	return &lun{LUN: opened, number: c.Number}, func() error {
		defer removeFolders()
		return undo()
	}, nil
}

func explainTooLarge(err error) error {
	if !errors.Is(err, syscall.EFBIG) {
		return err
	}
	return fmt.Errorf("the file system, or ulimit -f, allows no file of that size (%w); "+
		"give a smaller --size, or use a file system such as XFS, since a file on ext4 must stay below 16TiB", err)
}

// folderUndo returns what removes dir and its parents, as far as they do not exist now and are empty then.
func folderUndo(dir string) func() {
	var missing []string
	for ; dir != ""; dir = filepath.Dir(dir) {
		if _, err := os.Lstat(dir); !errors.Is(err, fs.ErrNotExist) || dir == filepath.Dir(dir) {
			break
		}
		missing = append(missing, dir)
	}
	return func() {
		for _, dir := range missing {
			_ = syscall.Rmdir(dir) // it may never have been made
		}
	}
}

func (l *lun) size() size.Bytes { return size.Bytes(int64(l.Blocks()) * int64(l.BlockSize())) }

func (l *lun) String() string {
	access := ""
	if l.ReadOnly() {
		access = ", read-only"
	}
	return fmt.Sprintf("%s: %v in blocks of %d, PI type %d%s", l.Path(), l.size(), l.BlockSize(), l.PIType(), access)
}

// checkChange refuses what a LUN cannot become while it is served. It waits for no disk.
func (l *lun) checkChange(c targetconfig.LUN) error {
	old := l.config.Load()
	fixed := func(key string) error {
		return c.Errorf(key, "%s cannot change while LUN %d is served; restart the target, "+
			"or remove the LUN with one reload and add it with the next", key, c.Number)
	}
	switch has := l.size(); {
	case c.Path != old.Path:
		return fixed("path")
	case c.ReadOnly != old.ReadOnly:
		return fixed("read_only")
	case c.Protect && !old.Protect:
		return fixed("protect")
	case c.StateDir != old.StateDir && old.StateDir != "": // side files that lie beside their image stay there
		return fixed("state_dir")
	case c.BlockSize != 0 && c.BlockSize != l.BlockSize():
		return c.Errorf("block_size", "%s has %d-byte blocks, not %d; mend or remove block_size", c.Path, l.BlockSize(), c.BlockSize)
	case c.PIType != nil && *c.PIType != l.PIType():
		return c.Errorf("pi_type", "%s has PI type %d, not %d; mend or remove pi_type", c.Path, l.PIType(), *c.PIType)
	case c.Size == 0, c.Size == old.Size:
	case c.Size < has:
		return c.Errorf("size", "%s has %d bytes, not %d, and a LUN never shrinks; mend or remove size", c.Path, has, c.Size)
	case int64(c.Size)%int64(l.BlockSize()) != 0:
		return c.Errorf("size", "size is %d bytes, which is not a multiple of the block size %d", c.Size, l.BlockSize())
	}
	return nil
}

// grow takes up the size in the configuration file, or else the image's. A LUN that cannot is served as it was.
func (l *lun) grow(log target.Log) error {
	if l.waiting.Swap(true) {
		return fmt.Errorf("LUN %d still waits for its files since an earlier reload", l.number)
	}
	l.work.Lock()
	defer l.work.Unlock()
	if l.waiting.Store(false); l.closed {
		return nil
	}
	c, grow := l.config.Load(), l.Grow
	if c.Has("size") {
		grow = func() (bool, error) { return l.GrowTo(int64(c.Size)) }
	}
	switch grew, err := grow(); {
	case err != nil:
		return fmt.Errorf("LUN %d stays at %v: %w", l.number, l.size(), c.Explain("size", explainTooLarge(err)))
	case grew:
		log.Infof("LUN %d has grown to %v", l.number, l.size())
	case !c.Has("path"): // with flags, growth is all that SIGHUP is for
		log.Infof("LUN %d is still %v", l.number, l.size())
	}
	return nil
}

// close syncs and closes the files, after drain has seen their last command end.
func (l *lun) close(drain func()) error {
	drain()
	l.work.Lock()
	defer l.work.Unlock()
	l.closed = true
	return l.Close()
}
