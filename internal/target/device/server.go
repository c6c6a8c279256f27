// Package device is the SCSI side of the embedded target: logical units that
// know nothing of iSCSI. A transport takes each command through these steps:
//
//	set LUN, CDB, Expected, Read and Write
//	if Prepare says it is finished, respond
//	lend Data and Tuples
//	Out: receive the data through Signature; on a mismatch FailPI and respond
//	TryExecute, or failing that Execute on a goroutine that may block
//	In, if Status is good: send the data through Signature; on a mismatch FailPI
//	respond with Status, Sense and Residual
//
// A command may be dropped between any two steps. READ and WRITE allocate nothing.
package device

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/iserctl/iserctl/internal/target/store"
	"github.com/iserctl/iserctl/iscsi/scsi"
	"github.com/iserctl/iserctl/pi"
)

// The most that one command asks the transport to lend, in bytes.
const (
	MaxTransfer = store.MaxTransfer             // of Data; VPD page 0xB0 reports it
	MaxBuffer   = MaxTransfer + store.MaxTuples // of Data and Tuples
)

// Export is a LUN as it is served.
type Export struct {
	Number int
	LUN    *store.LUN
	// Users are those who may reach it. Nil means everyone, and an empty list nobody.
	Users []string
}

// Server is a set of logical units. Any goroutine may call its methods.
type Server struct {
	mu      sync.Mutex // never held across file I/O
	units   []*unit    // in the order of their numbers
	slots   []bool     // which are taken, also by units that are being removed
	nexuses map[*Nexus]struct{}
	knowsUs map[portUnit]struct{} // who has heard of the power-on
}

// New serves luns to everyone, as LUNs 0, 1 and so on. The caller closes them, after the last Nexus.
func New(luns []*store.LUN) (*Server, error) {
	exports := make([]Export, len(luns))
	for i, l := range luns {
		exports[i] = Export{Number: i, LUN: l}
	}
	s := &Server{nexuses: make(map[*Nexus]struct{}), knowsUs: make(map[portUnit]struct{})}
	_, err := s.Set(exports)
	return s, err
}

// Set makes exports the server's units, or fails and changes nothing. It does not block.
// A LUN that is served already must keep its number, and keeps its reservations and commands.
//
// Commands for a LUN that is left out fail from now on, unless they are executing.
// Its function in drain waits for those. The caller calls it once, and may then close the LUN.
func (s *Server) Set(exports []Export) (drain map[*store.LUN]func(), err error) {
	if err := checkExports(exports); err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	old := make(map[*store.LUN]*unit)
	for _, u := range s.units {
		old[u.LUN] = u
	}
	s.units = make([]*unit, len(exports))
	for i, e := range exports {
		u := old[e.LUN]
		if delete(old, e.LUN); u == nil {
			address, _ := scsi.NewLUN(e.Number)
			u = &unit{LUN: e.LUN, number: e.Number, address: address, slot: s.takeSlot(), links: make(map[*Nexus]*link)}
		}
		u.users, s.units[i] = e.Users, u
	}
	slices.SortFunc(s.units, func(a, b *unit) int { return cmp.Compare(a.number, b.number) })
	for n := range s.nexuses {
		if n.look() {
			n.lunsChanged.Store(true)
		}
	}
	drain = make(map[*store.LUN]func())
	for lun, u := range old {
		drain[lun] = func() { s.drain(u) }
	}
	return drain, nil
}

func checkExports(exports []Export) error {
	taken, disks := make(map[int]bool), make(map[store.ID]*store.LUN)
	for _, e := range exports {
		if _, ok := scsi.NewLUN(e.Number); taken[e.Number] || !ok {
			return fmt.Errorf("%s cannot be LUN %d; give each LUN its own number from 0 to %d",
				e.LUN.Path(), e.Number, scsi.MaxLUNNumber)
		}
		if first, ok := disks[e.LUN.ID()]; ok {
			return CopyError(first, e.LUN)
		}
		taken[e.Number], disks[e.LUN.ID()] = true, e.LUN
	}
	return nil
}

// CopyError refuses two LUNs with one ID, which an initiator would take for two paths to one disk.
func CopyError(a, b *store.LUN) error {
	return fmt.Errorf("%s and %s have the same identifier; remove the copy's .meta file to give it a new one", a.Path(), b.Path())
}

func (s *Server) takeSlot() int {
	slot := slices.Index(s.slots, false)
	if slot < 0 {
		slot, s.slots = len(s.slots), append(s.slots, false)
	}
	s.slots[slot] = true
	return slot
}

// drain waits for the file I/O of a unit that no Nexus sees any more, and forgets it.
func (s *Server) drain(u *unit) {
	for _, l := range s.linksTo(u) {
		l.clear(0)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for n := range u.links {
		delete(n.links, u)
	}
	maps.DeleteFunc(s.knowsUs, func(key portUnit, _ struct{}) bool { return key.unit == u })
	u.links, s.slots[u.slot] = nil, false
}

// linksTo includes the links of users who have lost their access, since they may still be in file I/O.
func (s *Server) linksTo(u *unit) []*link {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(u.links))
}

// Len returns the number of units.
func (s *Server) Len() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.units)
}

// InUse returns, for each LUN, how many of the nexuses that may reach it have used it.
func (s *Server) InUse() map[*store.LUN]int {
	s.mu.Lock()
	defer s.mu.Unlock()
	counts := make(map[*store.LUN]int)
	for n := range s.nexuses {
		for _, l := range n.view.Load().ordered {
			if l.used.Load() {
				counts[l.unit.LUN]++
			}
		}
	}
	return counts
}

// HasPI reports whether any unit has protection information.
func (s *Server) HasPI() bool {
	return s.any(func(u *unit) bool { return u.PIType() != pi.None })
}

// Share reports whether there is a unit that both users may reach.
func (s *Server) Share(a, b string) bool {
	return s.any(func(u *unit) bool { return u.admits(a) && u.admits(b) })
}

// Covers reports whether user a may reach every unit that b may.
func (s *Server) Covers(a, b string) bool {
	return !s.any(func(u *unit) bool { return u.admits(b) && !u.admits(a) })
}

func (s *Server) any(match func(*unit) bool) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.ContainsFunc(s.units, match)
}
