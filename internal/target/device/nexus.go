package device

import (
	"sync"
	"sync/atomic"

	"github.com/iserctl/iserctl/iscsi/scsi"
)

// Nexus is one session's view of the units. Its methods may be called from
// several goroutines at once, for different commands.
type Nexus struct {
	server *Server
	port   string
	links  []link // by unit
	closed atomic.Bool
}

// link is the state that one Nexus has for one unit.
type link struct {
	attention atomic.Uint32 // the pending unit attentions
	clears    atomic.Uint32 // how often the task set was cleared
	blocks    atomic.Uint64 // the capacity that the initiator has had notice of

	// gate is held shared while a command executes, so that taking it whole
	// waits for this link's file I/O, and holds up no other unit meanwhile.
	gate sync.RWMutex
}

// Connect starts a Nexus. initiatorPort must be the same when a session is
// replaced and differ otherwise: for iSCSI, the initiator's name and the ISID.
// Reservations belong to it.
//
// A port's first command to a unit gets the unit attention "reset", or "power on"
// if the unit may have lost writes. Its first on a later Nexus gets "nexus loss".
func (s *Server) Connect(initiatorPort string) *Nexus {
	n := &Nexus{server: s, port: initiatorPort, links: make([]link, len(s.units))}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.nexuses[n] = struct{}{}
	for i := range n.links {
		n.links[i].attention.Store(s.firstAttention(portUnit{initiatorPort, i}))
		n.links[i].blocks.Store(s.units[i].Blocks())
	}
	return n
}

// Close waits for the commands that are executing. Executing one afterwards ends
// it with TASK ABORTED and leaves the files alone. Close may be repeated.
func (n *Nexus) Close() {
	n.closed.Store(true)
	for unit := range n.links {
		n.clear(unit, 0)
	}

	n.server.mu.Lock()
	defer n.server.mu.Unlock()
	delete(n.server.nexuses, n)
}

func (n *Nexus) clear(unit int, attention uint32) {
	l := &n.links[unit]
	l.attention.Or(attention)
	l.gate.Lock()
	defer l.gate.Unlock()
	l.clears.Add(1)
}

// Prepare decodes and checks c, and never blocks. If c is finished, it moves no
// data and its result is ready. Otherwise its plan is set.
func (n *Nexus) Prepare(c *Command) (finished bool) {
	c.Plan, c.Status, c.state = Plan{}, scsi.StatusGood, state{nexus: n}
	if i, ok := n.server.index(c.LUN); ok {
		c.unit, c.index, c.clears = n.server.units[i], i, n.links[i].clears.Load()
	}
	dispatch(c)
	return c.run == nil
}

// Execute does the file I/O of a prepared command and sets its result. It may
// block. Call it for an Out command only after all of the data has arrived and
// passed its checks.
func (n *Nexus) Execute(c *Command) {
	n.execute(c, true)
	// Outside the gate, or two that preempt each other would wait for ever.
	for _, victim := range c.victims {
		victim.clear(c.index, 0)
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
	if c.unit != nil {
		gate := &n.links[c.index].gate
		if wait {
			gate.RLock()
		} else if !gate.TryRLock() {
			return false
		}
		defer gate.RUnlock()
	}
	if n.closed.Load() || c.unit != nil && c.clears != n.links[c.index].clears.Load() {
		c.abort()
		return true
	}
	return !c.permit(c.need) || c.run(c, wait)
}
