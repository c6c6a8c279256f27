package device

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/iserctl/iserctl/iscsi/scsi"
)

// maxRegistrations keeps READ FULL STATUS within its 16-bit allocation length.
const maxRegistrations = 128

// reservations is a unit's persistent reservation state (SPC-4, 5.13). It knows
// initiator ports and not sessions, so it outlives them.
type reservations struct {
	// inForce is a copy of the terms that never changes, or nil without a reservation. Reads
	// and writes look at it, since even a shared lock is a store to what all sessions share.
	inForce atomic.Pointer[terms]

	mu         sync.RWMutex // taken before Server.mu, and never held across I/O
	generation uint32
	terms
}

// terms say who may do what.
type terms struct {
	registrants []registrant
	kind        scsi.ReservationType // 0 if there is no reservation
	holder      string               // a port; it means nothing if all registrants hold
}

type registrant struct {
	port string
	key  uint64 // never 0
}

// outcome is what a PERSISTENT RESERVE OUT leaves to do.
type outcome struct {
	conflict bool
	refusal  scsi.Code
	// The ports that lost their keys, and their unit attention.
	removed   []string
	attention uint32
	released  bool // the other registrants hear that the reservation went
}

// keyOf returns 0 for a port that is not registered.
func (r *terms) keyOf(port string) uint64 {
	for _, g := range r.registrants {
		if g.port == port {
			return g.key
		}
	}
	return 0
}

func (r *terms) allHold() bool { return r.kind >= scsi.WriteExclusiveAllRegistrants }

func (r *terms) admitsRegistrants() bool { return r.kind >= scsi.WriteExclusiveRegistrantsOnly }

// heldBy reports whether a registered port holds the reservation.
func (r *terms) heldBy(port string) bool {
	return r.allHold() || r.kind != 0 && r.holder == port
}

func (r *reservations) allow(port string, n need) bool {
	t := r.inForce.Load()
	return t == nil || t.admit(port, n)
}

func (r *terms) admit(port string, n need) bool {
	switch r.kind {
	case scsi.WriteExclusive, scsi.WriteExclusiveRegistrantsOnly, scsi.WriteExclusiveAllRegistrants:
		if n == needsRead {
			return true
		}
	}
	if r.admitsRegistrants() {
		return r.keyOf(port) != 0
	}
	return port == r.holder
}

// apply runs a command whose action and type are valid. The caller holds r.mu.
func (r *reservations) apply(port string, cmd scsi.ReserveOut) (o outcome) {
	key := r.keyOf(port)
	switch {
	case cmd.Action == scsi.ActionRegisterAndIgnore, cmd.Action == scsi.ActionRegister && cmd.Key == key:
		o = r.register(port, cmd.ActionKey)
	case key == 0 || cmd.Key != key:
		return outcome{conflict: true}
	case cmd.Action == scsi.ActionReserve:
		o = r.reserve(port, cmd.Type)
	case cmd.Action == scsi.ActionRelease:
		o = r.release(port, cmd.Type)
	case cmd.Action == scsi.ActionClear:
		r.kind = 0
		o = outcome{removed: r.remove(func(registrant) bool { return true }), attention: attentionCleared}
	default:
		o = r.preempt(port, cmd.ActionKey, cmd.Type)
	}
	if len(r.registrants) == 0 {
		r.kind = 0
	}
	if r.kind == 0 {
		r.inForce.Store(nil)
	} else {
		r.inForce.Store(&terms{slices.Clone(r.registrants), r.kind, r.holder})
	}
	if !o.conflict && o.refusal == 0 && cmd.Action != scsi.ActionReserve && cmd.Action != scsi.ActionRelease {
		r.generation++
	}
	return o
}

func (r *reservations) register(port string, key uint64) (o outcome) {
	i := slices.IndexFunc(r.registrants, func(g registrant) bool { return g.port == port })
	switch {
	case i < 0 && key == 0:
	case i < 0 && len(r.registrants) == maxRegistrations:
		o.refusal = scsi.CodeTooManyRegistrations
	case i < 0:
		r.registrants = append(r.registrants, registrant{port, key})
	case key != 0:
		r.registrants[i].key = key
	default:
		r.registrants = slices.Delete(r.registrants, i, i+1)
		if !r.allHold() {
			o = r.release(port, r.kind)
		}
	}
	return o
}

func (r *reservations) reserve(port string, kind scsi.ReservationType) outcome {
	if r.kind == 0 {
		r.kind, r.holder = kind, port
	}
	return outcome{conflict: !r.heldBy(port) || r.kind != kind}
}

func (r *reservations) release(port string, kind scsi.ReservationType) (o outcome) {
	switch {
	case !r.heldBy(port):
	case kind != r.kind:
		o.refusal = scsi.CodeInvalidRelease
	default:
		o.released, r.kind = r.admitsRegistrants(), 0
	}
	return o
}

// preempt removes the registrations of a key, and takes the reservation over if
// that key names its holder. For all registrants, 0 does (SPC-4, 5.13.11.4).
func (r *reservations) preempt(port string, key uint64, kind scsi.ReservationType) outcome {
	takes := r.kind != 0 && key == r.holderKey()
	if !takes && key == 0 {
		return outcome{refusal: scsi.CodeInvalidParameter}
	}
	removed := r.remove(func(g registrant) bool { return (key == 0 || g.key == key) && (!takes || g.port != port) })
	o := outcome{removed: removed, attention: attentionPreempted, conflict: !takes && len(removed) == 0}
	if takes {
		o.released, r.kind, r.holder = kind != r.kind, kind, port
	}
	return o
}

// holderKey returns the key that stands for the reservation.
func (r *reservations) holderKey() uint64 {
	if r.allHold() {
		return 0
	}
	return r.keyOf(r.holder)
}

func (r *reservations) remove(match func(registrant) bool) (ports []string) {
	r.registrants = slices.DeleteFunc(r.registrants, func(g registrant) bool {
		if match(g) {
			ports = append(ports, g.port)
		}
		return match(g)
	})
	return ports
}
