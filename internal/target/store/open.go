package store

import (
	"cmp"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/internal/target/vfs"
	"github.com/iserctl/iserctl/pi"
)

// Open locks the image at path, makes the files that a new or adopted LUN lacks,
// takes up growth, and recovers from a kill or a power loss. It never changes a
// byte of an existing image, and an existing LUN opens on a full disk. Errors
// carry their exit codes.
func Open(path string, o Options) (*LUN, error) {
	if o.FS == nil {
		o.FS = vfs.OS
	}
	if o.Logf == nil {
		o.Logf = func(string, ...any) {}
	}
	if o.Warnf == nil {
		o.Warnf = o.Logf
	}
	// The other files go beside the image itself, or each of its names would get
	// tuples of its own.
	resolved, err := o.FS.Resolve(path)
	if err != nil {
		return nil, badOption("follow the link %s: %w", path, err)
	}
	image, created, err := lockImage(resolved, o)
	if err != nil {
		return nil, err
	}
	l := &LUN{fs: o.FS, path: path, image: image, readOnly: o.ReadOnly}
	l.serving = servingFile{fs: o.FS, path: resolved + servingSuffix, boot: o.FS.BootID()}
	l.told = toldList{fs: o.FS, path: resolved + toldSuffix}
	l.ranges.init()
	p, err := makePlan(resolved, o)
	if err == nil {
		err = l.load(p, o)
	}
	if err != nil {
		if created && p.imageSize == 0 && p.metaLen == absent && p.tuplesSize == absent {
			for _, suffix := range []string{metaSuffix, servingSuffix, dirtySuffix, intentSuffix, tuplesSuffix, ""} {
				_ = l.fs.Remove(resolved + suffix)
			}
		}
		_ = l.release() // err says more
		return nil, err
	}
	return l, nil
}

func lockImage(path string, o Options) (f vfs.File, created bool, err error) {
	size, err := fileSize(o.FS, path)
	if err != nil {
		return nil, false, err
	}
	flags := os.O_RDWR
	if o.ReadOnly && size > 0 {
		flags = os.O_RDONLY
	}
	if created = size == absent; created {
		// Bad options must leave no file behind.
		if _, err := makePlan(path, o); err != nil {
			return nil, false, err
		}
		flags |= os.O_CREATE
	}
	if f, err = o.FS.Open(path, flags); errors.Is(err, fs.ErrNotExist) {
		return nil, false, badOption("cannot create the LUN: %w; make its folder first", err)
	} else if err != nil {
		return nil, false, err
	}
	return f, created, lockFile(f)
}

func (l *LUN) load(p plan, o Options) (err error) {
	l.serving.cache = identify(l.fs, p.path)
	l.lastRun = l.serving.load()
	l.lostWrites = p.metaLen != absent && (l.lastRun.cacheLost || l.lastRun.lostEarly)
	if l.lostWrites && !l.lastRun.cacheLost {
		l.told.load()
	}
	if p.metaLen == absent {
		rand.Read(p.id[:]) // it cannot fail
		if err := l.create(p); err != nil {
			return err
		}
		l.serving.cache = identify(l.fs, p.path)
	}
	l.format, l.inMemory = p.format, l.image.InMemory()
	if l.piType != pi.None {
		if l.tuples, err = openTuples(l.fs, p.path+tuplesSuffix, l.sparse); err != nil {
			return err
		}
		l.dirty = newDirtyMap(cmp.Or(o.RegionSize, maxRegionSize) / l.blockSize)
		l.inMemory = l.inMemory && l.tuples.file.InMemory()
	}
	blocks := p.blocks()
	if p.metaLen != absent && (p.ready < blocks || p.growthLen != absent) {
		switch err := l.extend(p.ready, blocks); {
		case noSpace(err) && p.size == p.imageSize: // --size has not asked for it
			o.Warnf("cannot grow yet: %v", err)
			blocks = p.ready
		case err != nil:
			return err
		}
	}
	l.blocks.Store(blocks)
	if l.tuples != nil {
		if err := l.tuples.resize(blocks); err != nil {
			return err
		}
	}
	if err := l.recover(o.Logf); err != nil {
		return err
	}
	if err = l.start(); noSpace(err) {
		o.Warnf("only reads and discards work until there is room: %v", err)
		return nil
	}
	if l.readOnly && l.tuples == nil && (errors.Is(err, unix.EROFS) || errors.Is(err, fs.ErrPermission)) {
		return nil // it changes nothing, so the next start finds what this one did
	}
	return err
}

// create makes the image, the tuples and the meta file, each durable before the
// next. What a crash leaves is an empty file, a raw image or an image with
// tuples, and Open takes up each of those.
func (l *LUN) create(p plan) error {
	needsTuples, tuplesSize := p.piType != pi.None && p.tuplesSize == absent, tupleOffset(p.blocks())
	if needsTuples && !p.sparse {
		if err := checkRoom(l.image, tuplesSize); err != nil {
			return err
		}
	}
	if p.growthLen != absent { // of an earlier LUN of this name
		if err := l.fs.Remove(p.path + growthSuffix); err != nil {
			return err
		}
	}
	if p.imageSize == 0 {
		if err := l.image.Truncate(p.size); err != nil {
			return fileError("truncate", l.image, err)
		}
		if err := errors.Join(fileError("sync", l.image, l.image.Sync()), l.fs.SyncDir(p.path)); err != nil {
			return err
		}
	}
	if needsTuples {
		fill := func(f vfs.File) error { return fillTuples(f, 0, tuplesSize, p.sparse) }
		if err := publish(l.fs, p.path+tuplesSuffix, fill); err != nil {
			return err
		}
	}
	meta, err := p.encode()
	if err != nil {
		return err
	}
	return publishBytes(l.fs, p.path+metaSuffix, meta)
}
