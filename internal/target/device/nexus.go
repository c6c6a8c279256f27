package device

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/cpu"

	"github.com/iserctl/iserctl/internal/target/store"
	"github.com/iserctl/iserctl/iscsi/scsi"
)

// Nexus is one session's view of the units. Its methods may be called from
// several goroutines at once, for different commands.
type Nexus struct {
	server      *Server
	user        string
	port        string
	view        atomic.Pointer[view]
	lunsChanged atomic.Bool // that unit attention is pending, for whichever unit is asked first
	closed      atomic.Bool
	clears      atomic.Uint32 // of all its links, so that no two of them have the same number

	// The server's lock guards these.
	links  map[*unit]*link  // also those that have left the view
	former map[int]store.ID // the disk that the initiator takes each number for
}

// link is the state that one Nexus has for one unit.
type link struct {
	nexus *Nexus
	unit  *unit

	attention atomic.Uint32 // the pending unit attentions
	clears    atomic.Uint32 // the number of the last clearing of the task set, or 0
	blocks    atomic.Uint64 // the capacity that the initiator has had notice of
	used      atomic.Bool   // it has had a command that does more than list or identify units
	withdrawn atomic.Bool   // the unit is removed, or no longer this user's
	// stranger means that the session knew another disk under this number. The unit
	// counts as missing until a standard INQUIRY, so that writes for the old disk cannot land on it.
	// A unit attention would stop only the first of them, and only until its retry.
	stranger atomic.Bool

	// gate is held shared while a command executes, so that taking it whole
	// waits for this link's file I/O, and holds up no other unit meanwhile.
	gate sync.RWMutex

	_ cpu.CacheLinePad // the next in memory may be another session's
}

// Connect starts a Nexus. initiatorPort must be the same when a session is
// replaced and differ otherwise: for iSCSI, the initiator's name and the ISID.
// Reservations belong to it, whoever the user is.
//
// A port's first command to a unit gets the unit attention "reset", or "power on"
// if the unit may have lost writes. Its first on a later Nexus gets "nexus loss".
func (s *Server) Connect(initiatorPort, user string) *Nexus {
	n := &Nexus{server: s, user: user, port: initiatorPort, links: make(map[*unit]*link), former: make(map[int]store.ID)}
	n.view.Store(new(view))
	s.mu.Lock()
	defer s.mu.Unlock()
	s.nexuses[n] = struct{}{}
	n.look()
	return n
}

// Close waits for the commands that are executing. Executing one afterwards ends
// it with TASK ABORTED and leaves the files alone. Close may be repeated.
func (n *Nexus) Close() {
	s := n.server
	n.closed.Store(true)
	s.mu.Lock()
	delete(s.nexuses, n) // so it gets no further link
	links := slices.Collect(maps.Values(n.links))
	s.mu.Unlock()
	for _, l := range links {
		l.clear(0)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	for _, l := range links {
		delete(l.unit.links, n)
	}
}

// HasLUN reports whether lun addresses a unit that n may reach.
func (n *Nexus) HasLUN(lun scsi.LUN) bool { return n.find(lun) != nil }

// ClearTaskSet is CLEAR TASK SET. It waits for file I/O, so call it where
// blocking is allowed. Once it returns, no command that any Nexus prepared for
// lun earlier touches the files: executing one ends it with TASK ABORTED. It
// returns false if n has no such LUN.
func (n *Nexus) ClearTaskSet(lun scsi.LUN) bool { return n.clearUnit(lun, 0) }

// ResetLUN is LOGICAL UNIT RESET: ClearTaskSet, and a unit attention for every Nexus.
func (n *Nexus) ResetLUN(lun scsi.LUN) bool { return n.clearUnit(lun, attentionReset) }

func (n *Nexus) clearUnit(lun scsi.LUN, attention uint32) bool {
	own := n.find(lun)
	if own == nil {
		return false
	}
	for _, l := range n.server.linksTo(own.unit) {
		l.clear(attention)
	}
	return true
}

func (l *link) clear(attention uint32) {
	l.attention.Or(attention)
	l.gate.Lock()
	defer l.gate.Unlock()
	l.clears.Store(l.nexus.clears.Add(1))
}

// Prepare decodes and checks c, and never blocks. If c is finished, it moves no
// data and its result is ready. Otherwise its plan is set.
func (n *Nexus) Prepare(c *Command) (finished bool) {
	c.Plan, c.Status, c.state = Plan{}, scsi.StatusGood, state{nexus: n}
	if l := n.find(c.LUN); l != nil && l.introduced(&c.CDB) {
		c.unit, c.link, c.clears = l.unit, l, l.clears.Load()
	}
	dispatch(c)
	return c.run == nil
}

// introduced ignores an INQUIRY for a VPD page, which Linux also sends for the disk that it knows, at each rescan.
func (l *link) introduced(cdb *scsi.CDB) bool {
	if b := cdb.Bytes(); cdb.Opcode() == scsi.OpInquiry && len(b) > 1 && b[1] == 0 {
		l.stranger.Store(false)
	}
	return !l.stranger.Load()
}

// Execute does the file I/O of a prepared command and sets its result. It may
// block. Call it for an Out command only after all of the data has arrived and
// passed its checks.
func (n *Nexus) Execute(c *Command) {
	n.execute(c, true)
	// Outside the gate, or two that preempt each other would wait for ever.
	for _, victim := range c.victims {
		victim.clear(0)
	}
	c.victims = nil
}

// TryExecute is Execute if that needs no wait for a disk or for another command.
// Otherwise it returns false, and c still needs Execute.
func (n *Nexus) TryExecute(c *Command) bool { return n.execute(c, false) }

func (n *Nexus) execute(c *Command, wait bool) bool {
	if c.run == nil {
		return true // it has failed already
	}
	l := c.link
	if l != nil {
		if c.refuseWithdrawn() { // its gate may be waiting for a disk that hangs
			return true
		}
		if wait {
			l.gate.RLock()
		} else if !l.gate.TryRLock() {
			return false
		}
		defer l.gate.RUnlock()
		if c.refuseWithdrawn() {
			return true
		}
	}
	if n.closed.Load() || l != nil && c.clears != l.clears.Load() {
		c.abort()
		return true
	}
	return !c.permit(c.need) || c.run(c, wait)
}

// refuseWithdrawn ends a command whose unit has left the view since Prepare.
func (c *Command) refuseWithdrawn() bool {
	withdrawn := c.link.withdrawn.Load()
	if withdrawn {
		c.refuse(scsi.CodeLUNNotSupported)
	}
	return withdrawn
}
