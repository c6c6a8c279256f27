package store

import (
	"crypto/sha256"
	"os"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/iserctl/iserctl/internal/target/vfs"
)

// maxTold bounds the list, whose entries come from peers. A port that is left out
// hears of the loss again, which errs on the safe side.
const maxTold = 1 << 14

// portHash stands for an initiator port: the start of the SHA-256 of its name.
type portHash [16]byte

func hashOf(port string) portHash {
	sum := sha256.Sum256([]byte(port))
	return portHash(sum[:])
}

// toldList is the .told file: the initiator ports that have heard of the last loss
// of writes. It serves only restarts of the target within one boot, and so is
// never synced.
type toldList struct {
	fs   vfs.FS
	path string

	mu      sync.Mutex // never held across file I/O
	ports   map[portHash]struct{}
	list    []byte      // the same, as in the file
	unsaved atomic.Bool // changes under mu

	saving sync.Mutex
	saved  int // bytes of list
}

func (t *toldList) load() {
	b, _ := readHead(t.fs, t.path, maxTold*int64(len(portHash{})))
	for ; len(b) >= len(portHash{}); b = b[len(portHash{}):] {
		t.add(portHash(b))
	}
}

func (t *toldList) add(port portHash) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if _, ok := t.ports[port]; ok || len(t.ports) == maxTold {
		return
	}
	if t.ports == nil {
		t.ports = map[portHash]struct{}{}
	}
	t.ports[port], t.list = struct{}{}, append(t.list, port[:]...)
	t.unsaved.Store(true)
}

// save fails no write: at worst a port hears of the loss once more.
func (t *toldList) save() {
	if !t.unsaved.Load() {
		return
	}
	t.saving.Lock()
	defer t.saving.Unlock()
	t.mu.Lock()
	list := t.list
	t.mu.Unlock()
	if f, err := t.fs.Open(t.path, os.O_WRONLY|os.O_CREATE|unix.O_NOFOLLOW); err == nil {
		if writeAt(f, list[t.saved:], int64(t.saved)) == nil {
			t.saved = len(list)
		}
		f.Close()
	}
	t.mu.Lock()
	t.unsaved.Store(len(t.list) > t.saved)
	t.mu.Unlock()
}

// LostWrites reports whether an initiator port has yet to hear that writes from
// before Open, which were not flushed, may be gone: the machine went down while it
// served the LUN, or a sync failed. It does not block.
func (l *LUN) LostWrites(port string) bool {
	if !l.lostWrites {
		return false
	}
	l.told.mu.Lock()
	defer l.told.mu.Unlock()
	_, told := l.told.ports[hashOf(port)]
	return !told
}

// Told notes that port has heard of the loss. It does not block: the note reaches
// its file ahead of the next write, and until then the port has nothing new to lose.
func (l *LUN) Told(port string) {
	if l.lostWrites {
		l.told.add(hashOf(port))
	}
}
