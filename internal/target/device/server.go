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

// Server is a set of logical units. Any goroutine may call its methods.
type Server struct {
	units   []*unit
	indexes map[int]int // into units, by LUN number

	mu      sync.Mutex // never held across file I/O
	nexuses map[*Nexus]struct{}
	knowsUs map[portUnit]struct{} // who has heard of the power-on
}

// New serves each of luns under the number at its place in numbers, or without
// numbers as LUNs 0, 1 and so on. The caller closes them, after the last Nexus.
func New(luns []*store.LUN, numbers ...int) (*Server, error) {
	s := &Server{indexes: make(map[int]int), nexuses: make(map[*Nexus]struct{}), knowsUs: make(map[portUnit]struct{})}
	paths := make(map[store.ID]string)
	for i, l := range luns {
		number := i
		if i < len(numbers) {
			number = numbers[i]
		}
		address, ok := scsi.NewLUN(number)
		if _, taken := s.indexes[number]; taken || !ok {
			return nil, fmt.Errorf("%s cannot be LUN %d; give each LUN its own number from 0 to %d",
				l.Path(), number, scsi.MaxLUNNumber)
		}
		// An initiator would take two such LUNs for two paths to one disk.
		if first, ok := paths[l.ID()]; ok {
			return nil, fmt.Errorf("%s and %s have the same identifier; remove the copy's .meta file to give it a new one",
				first, l.Path())
		}
		paths[l.ID()], s.indexes[number] = l.Path(), i
		s.units = append(s.units, &unit{LUN: l, address: address})
	}
	return s, nil
}

// Len returns the number of units.
func (s *Server) Len() int { return len(s.units) }

// HasPI reports whether any unit has protection information.
func (s *Server) HasPI() bool {
	for _, u := range s.units {
		if u.PIType() != pi.None {
			return true
		}
	}
	return false
}

// HasLUN reports whether lun addresses a unit.
func (s *Server) HasLUN(lun scsi.LUN) bool {
	_, ok := s.index(lun)
	return ok
}

func (s *Server) index(lun scsi.LUN) (int, bool) {
	number, valid := lun.Number()
	i, ok := s.indexes[number]
	return i, valid && ok
}

// ClearTaskSet is CLEAR TASK SET. It waits for file I/O, so call it where
// blocking is allowed. Once it returns, no command that any Nexus prepared for
// lun earlier touches the files: executing one ends it with TASK ABORTED. It
// returns false if there is no such LUN.
func (s *Server) ClearTaskSet(lun scsi.LUN) bool { return s.clear(lun, 0) }

// ResetLUN is LOGICAL UNIT RESET: ClearTaskSet, and a unit attention for every Nexus.
func (s *Server) ResetLUN(lun scsi.LUN) bool { return s.clear(lun, attentionReset) }

func (s *Server) clear(lun scsi.LUN, attention uint32) bool {
	i, ok := s.index(lun)
	if !ok {
		return false
	}
	for _, n := range s.all() {
		n.clear(i, attention)
	}
	return true
}

func (s *Server) all() []*Nexus {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Keys(s.nexuses))
}
