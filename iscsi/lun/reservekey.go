package lun

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/iserctl/iserctl/iscsi/scsi"
)

// How a session gets the key, and how a new Disk finds it.

func (k *keyring) giveAll(ctx context.Context, sessions []unit) error {
	for _, u := range sessions {
		if k.get().Key == 0 || k.has[u.session] {
			continue
		}
		if err := k.give(ctx, u); err != nil {
			return fmt.Errorf("register the reservation key: %w", err)
		}
	}
	if r := k.get(); r.Key == 0 && r.Former != 0 { // without a key we cannot preempt it
		return k.takeFrom(ctx, sessions, r.Former)
	}
	return nil
}

// give registers the key through u, unless it is gone.
//
// SCSI has no "register if this key is listed". A host that preempts us between READ KEYS and
// REGISTER would be undone, so the list is read again, and u is unregistered unless that proves otherwise.
func (k *keyring) give(ctx context.Context, u unit) error {
	const tries = 3
	key := k.get().Key
	out, err := k.register(ctx, u, key, key)
	if err != nil {
		return err
	}
	// That changes nothing, and succeeds only if u has the key.
	if err := reserveOut(ctx, u, out); !isConflict(err) {
		k.has[u.session] = err == nil
		return err
	}
	out.Action, out.Key = scsi.ActionRegisterAndIgnore, 0
	undo := out
	undo.ActionKey = 0
	for range tries {
		before, err := k.look(ctx, u)
		if err != nil || k.get().Key == 0 {
			return err
		}
		k.change(func(r *Registration) {
			// Only on the one path that a caller has just registered are all copies within reach.
			r.Copied = r.Copied || !u.shared || len(k.disk.paths) > 1
			r.CopiesBefore, r.GenerationBefore = copies(before, key), before.Generation
		})
		if err = reserveOut(ctx, u, out); didNotRun(err) {
			k.change((*Registration).judged)
		}
		if err != nil {
			return err
		}
		if out.AllTargetPorts { // to undo it on all ports could take the key from sessions that had it before
			_, err := k.look(ctx, u)
			k.has[u.session] = err == nil && k.get().Key != 0
			return err
		}
		after, err := readKeys(ctx, u)
		if err != nil {
			return err
		}
		was, is := copies(before, key), copies(after, key)
		// Some targets list a key once however many have it, and then only the generation tells.
		if is > was || is == was && after.Generation == before.Generation+1 {
			k.change((*Registration).judged)
			k.has[u.session] = true
			return nil
		}
		if err := reserveOut(ctx, u, undo); err != nil {
			return err
		}
		k.change((*Registration).judged)
	}
	return errors.New("the LUN's keys changed at each try")
}

// survived reports whether the key is listed for a better reason than the REGISTER that is unproven.
func (k *keyring) survived(ctx context.Context, u unit, now scsi.Registrations) (bool, error) {
	r := k.get()
	was, is, changes := r.CopiesBefore, copies(now, r.Key), now.Generation-r.GenerationBefore
	// With ALL_TG_PT it makes a copy for each port. Those from before are at least
	// as many, unless a preempt of our own has left only one.
	if changes <= 1 || is > 1 && !r.AllTargetPorts || is > was && was > 1 {
		return true, nil
	}
	held, err := readReservation(ctx, u)
	onlyOurs := is > was && int64(changes) == int64(is-was) // LIO counts each copy as a change
	return held.Key == r.Key || onlyOurs && (!r.Holds || held.Key == 0), err
}

func copies(list scsi.Registrations, key uint64) (n int) {
	for _, other := range list.Keys {
		if other == key {
			n++
		}
	}
	return n
}

// register returns a REGISTER of the Disk's own accord. The last one decides whether the
// keys of all hosts outlive a loss of power, so it must not turn that off.
func (k *keyring) register(ctx context.Context, u unit, from, to uint64) (out scsi.ReserveOut, err error) {
	r := k.get()
	out = scsi.ReserveOut{Action: scsi.ActionRegister, Key: from, ActionKey: to, Persist: r.Persist, AllTargetPorts: r.AllTargetPorts}
	if !out.Persist {
		out.Persist, err = ask(ctx, u, scsi.ReserveCapabilitiesLen, fixed(scsi.ReserveCapabilities()), scsi.ParsePersistence)
	}
	return out, unlessRefused(err)
}

// find adopts a key that the target lists for the name and an ISID of this Disk, on any
// path. An earlier Disk has left it, since a logout releases nothing.
func (k *keyring) find(ctx context.Context, u unit) error {
	list, err := k.look(ctx, u)
	r := k.get()
	if err != nil || r.Key != 0 || len(list.Keys) == 0 {
		return err
	}
	registrants, err := readFullStatus(ctx, u)
	if err != nil {
		return unlessRefused(err)
	}
	ours := k.disk.sessions()
	ever := ours // it may have had other options
	ever.Queues, ever.Paths = MaxQueues, MaxPaths
	for _, g := range registrants {
		if ours.includes(g.Port) && g.Key != r.Former && (r.Key == 0 || g.Holds) {
			r.Key, r.AllTargetPorts, r.Holds = g.Key, g.AllTargetPorts, g.Holds
		}
	}
	inUse := 0
	for _, g := range registrants {
		if g.Key != r.Key {
			continue
		}
		if ours.includes(g.Port) {
			inUse++
		} else if ever.includes(g.Port) {
			r.Copied = true
		}
	}
	r.Copied = r.Copied || r.AllTargetPorts || inUse > ours.Queues
	k.set(r)
	return nil
}

// includes reports whether an iSCSI initiator port, as a target spells it, is one of s.
func (s Sessions) includes(port string) bool {
	name, digits, _ := strings.Cut(strings.ToLower(port), ",i,0x")
	isid, err := hex.DecodeString(digits)
	return err == nil && len(isid) == len(s.ISID) && strings.EqualFold(name, s.InitiatorName) && slices.Contains(s.allISIDs(), [6]byte(isid))
}
