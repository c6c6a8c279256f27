package lun

import (
	"maps"
	"slices"
	"sync"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/pi"
)

var _ block.AnnounceDisk = (*Disk)(nil)

// announcements tells each session that carries I/O of the callers' long-lived memory.
type announcements struct {
	mu       sync.Mutex
	sessions []*iscsi.Session // those of the links in use
	list     []*announcement
}

type announcement struct {
	memory []byte
	pin    bool
	told   map[*iscsi.Session]func() // with what withdraws it from each
}

// Announce implements block.AnnounceDisk. It holds across reconnects. With PI it does
// nothing, since the data is then copied to or from its wire layout.
func (d *Disk) Announce(memory []byte, pin bool) (withdraw func()) {
	if d.format.piType != pi.None {
		return func() {}
	}
	as, a := &d.announced, &announcement{memory, pin, map[*iscsi.Session]func(){}}
	as.mu.Lock()
	defer as.mu.Unlock()
	as.list = append(as.list, a)
	a.tell(as.sessions)
	return sync.OnceFunc(func() {
		as.mu.Lock()
		as.list = slices.DeleteFunc(as.list, func(other *announcement) bool { return other == a })
		as.mu.Unlock()
		for _, withdraw := range a.told {
			withdraw()
		}
	})
}

func (as *announcements) useLinks(links []*link) {
	as.mu.Lock()
	defer as.mu.Unlock()
	as.sessions = nil
	for _, l := range links {
		as.sessions = append(as.sessions, l.sessions...)
	}
	for _, a := range as.list {
		a.tell(as.sessions)
	}
}

func (a *announcement) tell(sessions []*iscsi.Session) {
	maps.DeleteFunc(a.told, func(s *iscsi.Session, _ func()) bool { return hasEnded(s) })
	for _, s := range sessions {
		if a.told[s] == nil {
			a.told[s] = s.Announce(a.memory, a.pin)
		}
	}
}

func hasEnded(s *iscsi.Session) bool {
	select {
	case <-s.Done():
		return true
	default:
		return false
	}
}
