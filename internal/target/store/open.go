package store

import (
	"cmp"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/internal/target/vfs"
	"github.com/iserctl/iserctl/pi"
)

// Open locks the image at path, a file or a block device, makes the files that a new or adopted LUN lacks,
// takes up growth, and recovers from a kill or a power loss. It never changes a
// byte of an existing image, and an existing LUN opens on a full disk. Errors
// carry their exit codes.
func Open(path string, o Options) (*LUN, error) {
	l, _, err := openLUN(path, o, false)
	return l, err
}

// openLUN also returns the result of undoOf. If it fails, it takes back a creation, and on trial an adoption too.
func openLUN(path string, o Options, onTrial bool) (l *LUN, takeBack func() error, err error) {
	if o.FS == nil {
		o.FS = vfs.OS
	}
	if o.Logf == nil {
		o.Logf = func(string, ...any) {}
	}
	if o.Warnf == nil {
		o.Warnf = o.Logf
	}
	image, s, created, err := openImage(path, o)
	if err != nil {
		return nil, nil, err
	}
	l = newLUN(path, image, s, o)
	l.warnOfFormat(o.Warnf)
	p, err := l.plan(o)
	takeBack = l.undoOf(p, created)
	if err == nil && p.convertTo != pi.None {
		if err = l.convert(p, o); err == nil {
			l = newLUN(path, image, s, o)
			p, err = l.plan(o)
		}
	}
	if err == nil {
		err = l.load(p, o)
	}
	if err == nil && o.Protect {
		l.pass, err = newPass(l, o)
	}
	if err != nil {
		if onTrial || created && p.imageSize == 0 {
			_ = takeBack()
		}
		_ = l.release() // err says more
		return nil, nil, err
	}
	if !s.beside() {
		o.Logf("the side files are %s.*", s.base)
	}
	if l.pass != nil {
		l.pass.start()
	}
	return l, takeBack, nil
}

func newLUN(path string, image vfs.File, s site, o Options) *LUN {
	l := &LUN{fs: o.FS, path: path, site: s, image: image, readOnly: o.ReadOnly, protects: o.Protect}
	l.serving = servingFile{fs: o.FS, path: s.base + servingSuffix, boot: o.FS.BootID()}
	l.told = toldList{fs: o.FS, path: s.base + toldSuffix}
	l.ranges.init()
	return l
}

// openImage opens and locks the device or the file at path, or makes an empty file.
func openImage(path string, o Options) (f vfs.File, s site, created bool, err error) {
	if f, s, err = openDevice(path, o); !errors.Is(err, vfs.ErrNotDevice) {
		return f, s, false, err
	}
	if s, err = locateImage(path, o); err == nil {
		f, created, err = lockImage(s, o)
	}
	return f, s, created, err
}

// locateImage follows a link first. The side files go with the image itself, or each of
// its names would get tuples of its own.
func locateImage(path string, o Options) (site, error) {
	resolved, err := o.FS.Resolve(path)
	if err != nil {
		return site{}, badOption("follow the link %s: %w", path, err)
	}
	return locateFile(resolved, o)
}

// refuseMissingDevice keeps a mistyped device from becoming a new image.
func refuseMissingDevice(missing string) error {
	if whole := realPath(missing); strings.HasPrefix(whole, "/dev/") && !strings.HasPrefix(whole, "/dev/shm/") {
		return badOption("there is no device %s; check its name, or activate it first", missing)
	}
	return nil
}

func noFolderError(err error) error {
	return badOption("cannot create the LUN: %w; make its folder first", err)
}

func lockImage(s site, o Options) (f vfs.File, created bool, err error) {
	size, err := fileSize(o.FS, s.imagePath)
	if err != nil {
		return nil, false, err
	}
	flags := os.O_RDWR
	if o.ReadOnly && size > 0 {
		flags = os.O_RDONLY
	}
	if created = size == absent; created {
		if err := refuseMissingDevice(s.imagePath); err != nil {
			return nil, false, err
		}
		// Bad options must leave no file behind.
		if _, err := makePlan(s, absent, o); err != nil {
			return nil, false, err
		}
		flags |= os.O_CREATE
	}
	if f, err = o.FS.Open(s.imagePath, flags); errors.Is(err, fs.ErrNotExist) {
		return nil, false, noFolderError(err)
	} else if err != nil {
		return nil, false, err
	}
	return f, created, lockFile(f)
}

// plan looks at the locked image and its side files, and changes nothing.
func (l *LUN) plan(o Options) (p plan, err error) {
	size, err := l.image.Size()
	if err != nil {
		return p, fileError("stat", l.image, err)
	}
	if err := l.checkClaim(); err != nil {
		return p, err
	}
	return makePlan(l.site, size, o)
}

func (l *LUN) load(p plan, o Options) (err error) {
	l.serving.cache = identify(l.fs, l.site)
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
		l.serving.cache = identify(l.fs, l.site)
	}
	l.format, l.inMemory = p.format, l.image.InMemory()
	if l.piType != pi.None {
		if l.tuples, err = openTuples(l.fs, l.base, l.format); err != nil {
			return err
		}
		l.dirty = newDirtyMap(cmp.Or(o.RegionSize, maxRegionSize) / l.blockSize)
		l.inMemory = l.inMemory && l.tuples.file.InMemory()
	} else if err := l.lockMeta(); err != nil {
		return err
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
	if err := l.recover(o.Logf, o.Warnf); err != nil {
		return err
	}
	l.claim(o.Warnf)
	l.announce(p, o)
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
	var err error
	if !l.beside() {
		err = l.fs.MakeDir(filepath.Dir(l.base))
	} else if needsTuples && !p.sparse {
		err = checkRoom(l.image, l.path, tuplesSize)
	}
	if err != nil {
		return err
	}
	for _, suffix := range []string{growthSuffix, protectingSuffix} { // of an earlier LUN of this name
		if err := l.removeIfThere(suffix); err != nil {
			return err
		}
	}
	if p.imageSize == 0 {
		if err := l.image.Truncate(p.size); err != nil {
			return fileError("truncate", l.image, err)
		}
		if err := errors.Join(fileError("sync", l.image, l.image.Sync()), l.fs.SyncDir(l.imagePath)); err != nil {
			return err
		}
	}
	if needsTuples {
		if err := l.publishTuples(tuplesSize, p.sparse); err != nil {
			return err
		}
	}
	meta, err := p.encode()
	if err != nil {
		return err
	}
	return publishBytes(l.fs, l.base+metaSuffix, meta)
}
