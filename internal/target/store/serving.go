package store

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"sync"

	"github.com/iserctl/iserctl/internal/target/vfs"
)

const (
	// servingLen lies within one sector, so the file changes in one piece.
	servingLen    = 256
	maxServingLen = 1024
)

// serving tells a restart of the target from one of the machine. Writes that were
// not flushed are in the kernel's cache, so only the second can lose them.
type serving struct {
	Boot string `json:"boot"`
	// Open says that the LUN was being served.
	Open bool `json:"open"`
	// Lost says that writes were lost during or just before that boot. It outlives
	// the target, since an initiator may not have come back to hear of it yet.
	Lost bool `json:"lost"`
	// Failed says that a sync failed, after which the kernel drops what it could
	// not write, as a power loss would.
	Failed bool `json:"failed,omitempty"`
	// Size is the LUN's, in bytes. Where the tuples cannot, it shows growth.
	Size int64 `json:"size,omitempty"`
	cache
}

// cache says, in short hashes, where the unsynced writes of an open LUN are. Each is empty if it is not known.
type cache struct {
	Meta  string `json:"meta,omitempty"`
	Image string `json:"image,omitempty"`
	Mount string `json:"mount,omitempty"`
}

func identify(fsys vfs.FS, s site) cache {
	hash := func(text string) string {
		if text == "" {
			return ""
		}
		return fmt.Sprintf("%x", hashOf(text))[:16]
	}
	image, meta := fsys.Identify(s.imagePath), fsys.Identify(s.base+metaSuffix)
	if !s.beside() && meta.Mount != "" { // either can go down alone
		image.Mount += " " + meta.Mount
	}
	return cache{Meta: hash(meta.File), Image: hash(image.File), Mount: hash(image.Mount)}
}

// lastSize returns the size that the serving file at path records, or 0.
func lastSize(fsys vfs.FS, path string) int64 {
	var last serving
	if b, err := readHead(fsys, path, maxServingLen); err != nil || json.Unmarshal(b, &last) != nil {
		return 0
	}
	return max(last.Size, 0)
}

// lastRun is how the last process that served the LUN ended.
type lastRun struct {
	unclean   bool // its writes may not be synced
	cacheLost bool // and they may be gone
	powerLost bool // because the machine or the file system went down, or these files are a snapshot
	replaced  bool // the image is another file than the one that it served
	lostEarly bool // it knew of an earlier loss, in this boot
}

func parseServing(b []byte, boot string, now cache) lastRun {
	var last serving
	if json.Unmarshal(b, &last) != nil {
		return lastRun{unclean: true, cacheLost: true, powerLost: true}
	}
	sameBoot := boot != "" && last.Boot == boot
	differs := func(was, is string) bool { return last.Open && was != "" && is != "" && was != is }
	powerLost := last.Open && !sameBoot || differs(last.Meta, now.Meta) || differs(last.Mount, now.Mount)
	return lastRun{
		replaced: last.Image != "" && now.Image != "" && last.Image != now.Image && last.Meta == now.Meta,
		unclean:  last.Open || last.Failed, lostEarly: last.Lost && sameBoot,
		// An image that was replaced alone has lost its writes, and none of its blocks is torn.
		cacheLost: last.Failed || powerLost || differs(last.Image, now.Image), powerLost: powerLost,
	}
}

// servingFile is the .serving file. It is overwritten in place, which needs no
// room on most file systems.
type servingFile struct {
	fs         vfs.FS
	path, boot string
	cache      cache // as Open found it

	mu     sync.Mutex
	file   vfs.File // nil until the first save
	saved  serving
	closed bool // the image's lock has ended, and with it the right to the file
}

func (s *servingFile) load() lastRun {
	b, err := readHead(s.fs, s.path, maxServingLen)
	if errors.Is(err, fs.ErrNotExist) {
		return lastRun{}
	}
	return parseServing(b, s.boot, s.cache)
}

// save makes a state durable. Nothing takes the place of one that says Failed.
func (s *servingFile) save(state serving) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if state.Boot, state.cache = s.boot, s.cache; s.closed || s.saved.Failed || s.file != nil && state == s.saved {
		return nil
	}
	b, err := json.Marshal(state)
	if err != nil {
		return err
	}
	b = fmt.Appendf(nil, "%-*s\n", servingLen-1, b)
	if s.file == nil {
		if s.file, err = openFixed(s.fs, s.path, b); err != nil {
			return err
		}
	}
	s.saved = serving{}
	if err := writeAt(s.file, b, 0); err != nil {
		return err
	}
	if err := s.file.Sync(); err != nil {
		return fileError("sync", s.file, err)
	}
	s.saved = state
	return nil
}

func (s *servingFile) close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed = true; s.file == nil {
		return nil
	}
	return s.file.Close()
}
