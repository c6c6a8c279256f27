package store

import (
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"strings"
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

// bootID is empty if the kernel does not tell, and then matches no boot.
func bootID() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(id))
}

// lostSince reports whether writes may be gone, given the serving file at path.
func lostSince(path, boot string) bool {
	b, err := readHead(path, maxServingLen)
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

func (s serving) save(path string) error {
	return publish(path, func(f *os.File) error { return json.NewEncoder(f).Encode(s) })
}

// beginServing must be durable before the first write is acknowledged.
func (l *LUN) beginServing(image string, isNew bool) error {
	if l.readOnly {
		return nil
	}
	boot := bootID()
	l.servingPath = image + servingSuffix
	l.lostWrites = !isNew && lostSince(l.servingPath, boot)
	return serving{Boot: boot, Open: true, Lost: l.lostWrites}.save(l.servingPath)
}

// endServing follows the last sync.
func (l *LUN) endServing(synced bool) error {
	path := l.servingPath
	l.servingPath = "" // the image's lock ends, and with it the right to the file
	switch {
	case path == "":
		return nil
	case l.lostWrites || !synced:
		return serving{Boot: bootID(), Open: !synced, Lost: true}.save(path)
	}
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// LostWrites reports whether writes from before Open that were not flushed may be
// gone, because the machine went down while it served the LUN, or a sync failed.
func (l *LUN) LostWrites() bool { return l.lostWrites }
