package mem

import (
	"fmt"

	"github.com/iserctl/iserctl/verbs"
)

// state is a step in the life of a key.
type state uint8

const (
	idle   state = iota // no memory behind the region
	mapped              // memory behind it, but no registration posted
	valid               // the peer may be using the key
	dying               // an invalidation is posted
	dead                // the key is known to be invalid
)

func (s state) String() string {
	return [...]string{"idle", "mapped", "valid", "being invalidated", "dead"}[s]
}

// Lease is the use of one region for one transfer, and tracks its key:
//
//	Map → Posted → Revoked by the peer              → Finish
//	             → Invalidate → Invalidated (by us) → Finish
//	Map → Finish, if the chain was never posted
//
// A step out of this order would expose a buffer or break the connection, and
// is a fault of the caller, not of a peer. It panics.
type Lease struct {
	region verbs.Region
	window verbs.Window
	state  state
	tag    uint8 // of the last key that was posted
}

func (l *Lease) move(from, to state) {
	if l.state != from {
		panic(fmt.Sprintf("mem: key %#x is %v, not %v", l.window.Key, l.state, from))
	}
	l.state = to
}

// Map points the region at memory under a new key, and sets m.Tag to do so.
// It returns the unsignalled registration, to be posted in one chain in front
// of whatever uses the key. The window may cover less than all of m.
func (l *Lease) Map(m *verbs.Mapping, id uint64) (verbs.WR, error) {
	l.move(idle, idle)
	m.Tag = l.tag + 1
	w, err := l.region.Map(m)
	if err != nil {
		return verbs.WR{}, err
	}
	l.window, l.state = w, mapped
	return verbs.WR{Op: verbs.OpRegister, ID: id, Region: l.region}, nil
}

// Region returns the region, as the local side of an RDMA Read or Write.
func (l *Lease) Region() verbs.Region { return l.region }

// Window returns the key and the range of the last Map.
func (l *Lease) Window() verbs.Window { return l.window }

// Posted commits the new key. Call it with the Post of the registration, under
// the same lock, whether or not the Post succeeds.
func (l *Lease) Posted() {
	l.move(mapped, valid)
	l.tag++
}

// Revoked records that the peer's Send invalidated key. It reports false, and
// records nothing, unless that is this Lease's valid key.
func (l *Lease) Revoked(key verbs.Key) bool {
	if l.state != valid || key != l.window.Key {
		return false
	}
	l.state = dead
	return true
}

// Invalidate returns the signalled request that kills the key. The caller
// posts it, or an OpReadInvalidate in its place.
func (l *Lease) Invalidate(id uint64) verbs.WR {
	l.move(valid, dying)
	return verbs.WR{Op: verbs.OpInvalidate, Signal: true, ID: id, Region: l.region}
}

// Invalidated records that the request from Invalidate has completed.
func (l *Lease) Invalidated() { l.move(dying, dead) }

// Finish ends the use and reports on the transfer. Only now may the memory be
// checked or used. The Lease can then be mapped again or go back to its Pool.
func (l *Lease) Finish() verbs.Status {
	if l.state == mapped {
		l.state = dead
	}
	l.move(dead, idle)
	return l.region.Finish()
}
