package store

import (
	"encoding/json"
	"errors"
	"io/fs"

	"github.com/iserctl/iserctl/internal/target/vfs"
)

const (
	servingSuffix = ".serving"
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
}

// lostSince reports whether writes may be gone, given the serving file at path.
func lostSince(fsys vfs.FS, path, boot string) bool {
	b, err := readHead(fsys, path, maxServingLen)
	if errors.Is(err, fs.ErrNotExist) {
		return false
	}
	var last serving
	if err != nil || json.Unmarshal(b, &last) != nil {
		return true
	}
	if boot != "" && last.Boot == boot {
		return last.Lost
	}
	return last.Open
}

func (s serving) save(fsys vfs.FS, path string) error {
	b, err := json.Marshal(s)
	if err != nil {
		return err
	}
	return publishBytes(fsys, path, append(b, '\n'))
}

// beginServing must be durable before the first write is acknowledged.
func (l *LUN) beginServing(image string, isNew bool) error {
	if l.readOnly {
		return nil
	}
	boot := l.fs.BootID()
	l.servingPath = image + servingSuffix
	l.lostWrites = !isNew && lostSince(l.fs, l.servingPath, boot)
	return serving{Boot: boot, Open: true, Lost: l.lostWrites}.save(l.fs, l.servingPath)
}

// endServing follows the last sync.
func (l *LUN) endServing(synced bool) error {
	path := l.servingPath
	l.servingPath = "" // the image's lock ends, and with it the right to the file
	switch {
	case path == "":
		return nil
	case l.lostWrites || !synced:
		return serving{Boot: l.fs.BootID(), Open: !synced, Lost: true}.save(l.fs, path)
	}
	if err := l.fs.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// LostWrites reports whether writes from before Open that were not flushed may be
// gone, because the machine went down while it served the LUN, or a sync failed.
func (l *LUN) LostWrites() bool { return l.lostWrites }
