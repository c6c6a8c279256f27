package lun

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/scsi"
)

// Registration is a Disk's key for persistent reservations. A target knows a key by
// the session that registered it, and the Disk gives it to each of its other sessions.
type Registration struct {
	// Key is 0 if the Disk knows of none, or has seen it preempted.
	Key uint64
	// Former is a key that some session may still have, and is to lose.
	Former uint64
	// Persist and AllTargetPorts are the APTPL and ALL_TG_PT that Key was registered with.
	Persist, AllTargetPorts bool
	// Holds says that this Disk took the reservation, and not another host with the same key.
	Holds bool
	// Copied says that a session which is not in use may have the key.
	Copied bool
	// CopiesBefore, unless it is 0, says that a REGISTER of the Disk's own may have undone a preempt, and
	// has yet to be checked. Before it, the target listed Key so often, and had GenerationBefore.
	CopiesBefore     int
	GenerationBefore uint32
}

func (r Registration) unproven() bool { return r.CopiesBefore > 0 }

func (r *Registration) judged() { r.CopiesBefore, r.GenerationBefore = 0, 0 }

// keyring makes a Disk's sessions look like one to persistent reservations (SPC-4, 5.13).
//
// A session gets the key when its link is admitted, and keeps it when the link is left, since
// a key that nobody has cannot be told from one that was preempted. Only a PREEMPT reaches
// such a session. The first session in use sends all that a caller asks for (reserveout.go).
type keyring struct {
	disk     *Disk
	now      atomic.Pointer[Registration] // only the holder of turn changes it
	checkDue signal                       // wakes checkWhenTold

	// turn guards the rest. It is held across commands, by one who has a link or is admitting one.
	turn     turn
	admitted []*link                 // among them all that carry I/O, or are about to
	has      map[*iscsi.Session]bool // those that are known to have the key
	// asked is what a caller's REGISTER has made of now, if it ran: its answer was lost.
	asked *Registration
	// unsettled says that some session may lack the key, so that the first alone carries I/O.
	unsettled bool
}

func newKeyring(d *Disk) *keyring {
	k := &keyring{disk: d, checkDue: newSignal(), turn: make(turn, 1), has: map[*iscsi.Session]bool{}}
	var r Registration
	// Another name or ISID is another initiator, which has no claim to the key.
	if was, s := d.cfg.Resume, d.cfg.Session; was != nil && was.Sessions.ISID == s.ISID && strings.EqualFold(was.Sessions.InitiatorName, s.InitiatorName) {
		r = was.Registration
		r.Copied = r.Copied || r.Key != 0 && was.Sessions.Queues > len(d.queues)
	}
	k.now.Store(&r)
	return k
}

func (k *keyring) get() Registration { return *k.now.Load() }

// set returns once a takeover would know r.
func (k *keyring) set(r Registration) {
	if r.Key == 0 && r.Former == 0 {
		r = Registration{}
	}
	old := k.now.Swap(&r)
	if old.Key != r.Key {
		clear(k.has)
	}
	if *old != r {
		k.disk.changes.tell()
	}
}

func (k *keyring) change(f func(*Registration)) {
	r := k.get()
	f(&r)
	k.set(r)
}

// idle reports whether there is nothing to keep up, so that a new link needs no command.
func (k *keyring) idle() bool { return k.get() == Registration{} && k.asked == nil }

var errKeyGone = errors.New("another host has preempted or cleared it, or the target has forgotten it")

// look reads the keys, settles what was in doubt, and forgets for good a key that is gone.
func (k *keyring) look(ctx context.Context, u unit) (scsi.Registrations, error) {
	list, err := readKeys(ctx, u)
	if err != nil {
		return list, err
	}
	r := k.get()
	if k.asked != nil && slices.Contains(list.Keys, k.asked.Key) {
		r = *k.asked
	}
	gone := r.Key != 0 && !slices.Contains(list.Keys, r.Key)
	if r.unproven() && !gone {
		survived, err := k.survived(ctx, u, list)
		if err != nil {
			return list, err
		}
		if gone = !survived; gone {
			r.Former = r.Key
		}
	}
	if gone {
		k.disk.events.report(Event{Kind: EventKeyLost, Err: fmt.Errorf("key %#x is no longer registered: %w", r.Key, errKeyGone)})
		r.Key, r.Holds = 0, false
	}
	if !slices.Contains(list.Keys, r.Former) {
		r.Former = 0
	}
	k.asked = nil
	r.judged()
	k.set(r)
	return list, nil
}

// share gives the key to sessions, or takes the former one from them if there is none.
func (k *keyring) share(ctx context.Context, sessions []unit) error {
	maps.DeleteFunc(k.has, func(s *iscsi.Session, _ bool) bool { return s.Err() != nil })
	if k.idle() {
		return nil
	}
	if _, err := k.look(ctx, sessions[0]); err != nil {
		return err
	}
	return k.giveAll(ctx, sessions)
}

// settle brings all the sessions that are to carry I/O in line with the Registration, and
// decides whether the first must carry it alone. That is also so after an error.
func (k *keyring) settle(ctx context.Context, sessions []unit) error {
	alone := false
	err := k.share(ctx, sessions)
	if err == nil && k.get().Key != 0 {
		alone, err = k.gather(ctx, sessions)
	}
	k.unsettled = err != nil
	return cmp.Or(err, k.narrow(ctx, alone || err != nil))
}

// gather preempts what sessions out of reach must not keep: the former key, and a reservation that
// keeps the others out. It reports whether there is such a reservation.
func (k *keyring) gather(ctx context.Context, sessions []unit) (alone bool, err error) {
	first := sessions[0]
	if r := k.get(); r.Former != 0 { // or a host that preempts the present key would not fence all of us
		if err := removeKey(ctx, first, r.Key, r.Former); err != nil {
			return false, err
		}
		if _, err := k.look(ctx, first); err != nil {
			return false, err
		}
	}
	held, err := k.reservation(ctx, first)
	if err != nil || !admitsOne(held.Type) || held.Key != k.get().Key {
		return false, err
	}
	if err := k.bringTo(ctx, first, held); err != nil {
		return false, err
	}
	err = k.giveAll(ctx, sessions)
	return k.get().Key != 0, err
}

// admitsOne reports whether a reservation of that type keeps the holder's other sessions out.
func admitsOne(t scsi.ReservationType) bool {
	return t == scsi.WriteExclusive || t == scsi.ExclusiveAccess
}

// reservation reads it, and notes if it is no longer ours.
func (k *keyring) reservation(ctx context.Context, u unit) (scsi.Reservation, error) {
	held, err := readReservation(ctx, u)
	if err == nil {
		k.change(func(r *Registration) { r.Holds = r.Holds && held.Key == r.Key })
	}
	return held, err
}

// bringTo makes u the holder of a reservation that the Disk took through any session. A
// RELEASE would let others in between, and the old session may be out of reach. So it
// preempts our own key, which takes that from every other session. The target refuses
// both commands if another host has preempted us first.
func (k *keyring) bringTo(ctx context.Context, u unit, held scsi.Reservation) error {
	r := k.get()
	if !r.Holds {
		return nil
	}
	err := reserveOut(ctx, u, scsi.ReserveOut{Action: scsi.ActionReserve, Type: held.Type, Key: r.Key})
	if !isConflict(err) {
		return err
	}
	if err := k.narrow(ctx, true); err != nil {
		return err
	}
	k.onlyHas(u)
	err = reserveOut(ctx, u, scsi.ReserveOut{Action: scsi.ActionPreempt, Type: held.Type, Key: r.Key, ActionKey: r.Key})
	if isConflict(err) {
		if _, err := k.look(ctx, u); err != nil || k.get().Key == 0 {
			return err
		}
	}
	return err
}

// onlyHas forgets which other sessions have the key, before a command that may take it from them.
func (k *keyring) onlyHas(u unit) {
	maps.DeleteFunc(k.has, func(s *iscsi.Session, _ bool) bool { return s != u.session })
}

// takeFrom unregisters those of the sessions that have key.
func (k *keyring) takeFrom(ctx context.Context, sessions []unit, key uint64) error {
	for _, u := range sessions {
		delete(k.has, u.session)
		out, err := k.register(ctx, u, key, 0)
		if err == nil {
			err = reserveOut(ctx, u, out)
		}
		if err != nil && !isConflict(err) {
			return err
		}
	}
	return nil
}
