package lun

import (
	"context"
	"math/rand/v2"
	"slices"

	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/scsi"
)

// run runs a caller's PERSISTENT RESERVE OUT for all the sessions in use. The result is that of the first.
func (k *keyring) run(ctx context.Context, first *link, t *iscsi.Task, out scsi.ReserveOut) error {
	if err := k.turn.take(ctx); err != nil {
		return err
	}
	defer k.turn.release()
	sessions := unitsOf(first, k.disk.unitInUse(first))
	// A target that cannot list its keys says best itself what it makes of the command.
	if err := unlessRefused(k.find(ctx, sessions[0])); err != nil {
		return err
	}
	var err error
	switch registers := out.Action == scsi.ActionRegister || out.Action == scsi.ActionRegisterAndIgnore; {
	case !registers:
		err = k.useKey(ctx, sessions[0], t, out)
	case out.ActionKey != 0:
		err = k.newKey(ctx, sessions[0], t, out)
	case k.get().Key != 0 && (out.Action == scsi.ActionRegisterAndIgnore || out.Key == k.get().Key):
		err = k.unregister(ctx, sessions, out)
		t.LUN, t.Err, t.Moved = sessions[0].address, err, scsi.ReserveOutLen
	default:
		err = sessions[0].do(ctx, t)
	}
	if k.settle(ctx, k.inUse(first)) != nil {
		k.checkDue.send()
	}
	return err
}

// newKey runs a REGISTER that sets or changes the key.
func (k *keyring) newKey(ctx context.Context, u unit, t *iscsi.Task, out scsi.ReserveOut) error {
	before, err := readKeys(ctx, u)
	if unlessRefused(err) != nil {
		return err
	}
	next := k.get()
	if next.Key != 0 && next.Copied {
		next.Former = next.Key
	}
	if next.Former == out.ActionKey {
		next.Former = 0
	}
	next.Key, next.Persist, next.AllTargetPorts = out.ActionKey, out.Persist, out.AllTargetPorts
	next.Copied = next.Copied || out.AllTargetPorts
	switch err = u.do(ctx, t); {
	case err == nil:
		k.set(next)
		k.has[u.session] = true
	case !didNotRun(err) && !slices.Contains(before.Keys, next.Key): // so its being listed will tell
		k.asked = &next
	}
	return err
}

// useKey runs a RESERVE, a RELEASE, a CLEAR or a PREEMPT.
func (k *keyring) useKey(ctx context.Context, u unit, t *iscsi.Task, out scsi.ReserveOut) error {
	// LIO refuses a session without a key with 02/08/00, which would count against the path.
	if out.Key != k.get().Key || out.Key == 0 {
		if list, err := readKeys(ctx, u); err == nil && !slices.Contains(list.Keys, out.Key) {
			t.LUN, t.Err = u.address, iscsi.StatusError(scsi.StatusReservationConflict)
			return t.Err
		}
	}
	held, err := k.reservation(ctx, u)
	if unlessRefused(err) != nil {
		return err
	}
	preempts := out.Action == scsi.ActionPreempt || out.Action == scsi.ActionPreemptAndAbort
	takes := out.Action == scsi.ActionReserve && !held.Held || preempts && held.Held && held.Key == out.ActionKey
	stripsOthers := preempts && (out.ActionKey == out.Key || out.ActionKey == 0)
	switch {
	case stripsOthers, takes && admitsOne(out.Type):
		k.onlyHas(u)
		err = k.narrow(ctx, true)
	case out.Key == held.Key && (out.Action == scsi.ActionRelease || out.Action == scsi.ActionReserve):
		err = k.bringTo(ctx, u, held) // from any other session, one would do nothing and the other conflict
	default:
		err = nil
	}
	if err != nil {
		return err
	}
	switch err = u.do(ctx, t); {
	case didNotRun(err):
	case err == nil && out.Action == scsi.ActionClear:
		k.set(Registration{})
	case err == nil && out.Action != scsi.ActionRelease: // which shows the key, on a target that has no READ FULL STATUS
		k.change(func(r *Registration) {
			r.Key, r.Holds = out.Key, r.Holds || takes || out.Action == scsi.ActionReserve
		})
		k.has[u.session] = true
	case takes && out.Key == k.get().Key: // it may have run, and the next READ RESERVATION will tell
		k.change(func(r *Registration) { r.Holds = true })
	}
	return err
}

// unregister takes the key from the sessions of the first link, and then from all others.
func (k *keyring) unregister(ctx context.Context, sessions []unit, out scsi.ReserveOut) error {
	r, first := k.get(), sessions[0]
	if err := k.narrow(ctx, true); err != nil {
		return err
	}
	if err := k.takeFrom(ctx, sessions[1:], r.Key); err != nil {
		return err
	}
	clear(k.has)
	if r.Copied {
		if err := k.sweep(ctx, first); err != nil {
			return err
		}
	}
	out.Action, out.Key = scsi.ActionRegisterAndIgnore, 0
	out.AllTargetPorts = out.AllTargetPorts || r.AllTargetPorts // LIO insists
	if err := reserveOut(ctx, first, out); err != nil {
		return err
	}
	k.set(Registration{})
	return nil
}

// sweep preempts the key, and leaves u with a random one instead. Targets differ on whether a session
// that preempts its own key loses it, and LIO in Linux 6.12 then touches memory that it has freed.
func (k *keyring) sweep(ctx context.Context, u unit) error {
	key := k.get().Key
	list, err := readKeys(ctx, u)
	if err != nil || copies(list, key) < 2 {
		return err
	}
	passing := key
	for passing == 0 || slices.Contains(list.Keys, passing) {
		passing = rand.Uint64()
	}
	out, err := k.register(ctx, u, key, passing)
	if err != nil {
		return err
	}
	k.change(func(r *Registration) { r.Former = passing }) // in case this is cut short
	if err := reserveOut(ctx, u, out); isConflict(err) {   // we have been preempted meanwhile
		return nil
	} else if err != nil {
		return err
	}
	return removeKey(ctx, u, passing, key)
}
