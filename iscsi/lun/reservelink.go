package lun

import (
	"context"
	"slices"
)

// When the keyring acts, and on which sessions.

// admit gives the sessions of a new link the key, and the reservation too unless other links are in use.
func (k *keyring) admit(ctx context.Context, l *link) error {
	if err := k.turn.take(ctx); err != nil {
		return err
	}
	defer k.turn.release()
	k.admitted = append(slices.DeleteFunc(k.admitted, (*link).ended), l)
	d := k.disk
	// A single session keeps what it has without our help, so find can wait for a caller's command.
	mayHaveLeft := d.Info().Depth == 0 && len(d.paths)*len(d.queues) > 1
	return k.prepare(ctx, l, unitsOf(l, d.unit(l)), mayHaveLeft)
}

// unlock is admit for the first session of a link that is still being probed. A reservation can
// make a target refuse SET TARGET PORT GROUPS, and LIO even READ CAPACITY(16).
func (k *keyring) unlock(ctx context.Context, l *link, u unit) error {
	var f findings
	if err := f.identify(ctx, u, l.path.route.LUN); err != nil {
		return err
	}
	if err := k.disk.mayBeVolume(l.path, &f); err != nil {
		return err
	}
	u.address = f.address
	if err := k.turn.take(ctx); err != nil {
		return err
	}
	defer k.turn.release()
	return k.prepare(ctx, l, []unit{u}, k.disk.Info().Depth == 0)
}

// unlocking runs f, and again with the key if a reservation has kept it out.
func (k *keyring) unlocking(ctx context.Context, l *link, u unit, f func() error) error {
	err := f()
	if !isConflict(err) {
		return err
	}
	if failure := k.unlock(ctx, l, u); failure != nil {
		return failure
	}
	if k.get().Key == 0 {
		return err
	}
	return f()
}

func (k *keyring) prepare(ctx context.Context, l *link, sessions []unit, search bool) error {
	if search {
		if err := unlessRefused(k.find(ctx, sessions[0])); err != nil {
			return err
		}
	}
	if l.beside {
		return k.share(ctx, sessions)
	}
	err := k.settle(ctx, sessions)
	if err == nil || unlessRefused(err) != nil || k.get().unproven() {
		return err
	}
	// Another try would change nothing, and the I/O may not need the key.
	k.disk.events.report(Event{Kind: EventKeyRefused, Portal: l.path.Portal, Err: err})
	return nil
}

// inUse returns the sessions of the first link, and then those of the links that are beside it or about to be.
func (k *keyring) inUse(first *link) []unit {
	sessions := unitsOf(first, k.disk.unitInUse(first))
	for _, l := range k.admitted {
		if l != first && !l.ended() {
			sessions = append(sessions, unitsOf(l, k.disk.unitInUse(l))...)
		}
	}
	return sessions
}

// unitsOf returns one like u for each session of l.
func unitsOf(l *link, u unit) (all []unit) {
	for _, u.session = range l.sessions {
		all = append(all, u)
	}
	return all
}

// narrow says whether the first session alone carries I/O, and waits until that is so.
func (k *keyring) narrow(ctx context.Context, on bool) error {
	d := k.disk
	if k.admitted = slices.DeleteFunc(k.admitted, (*link).lost); on && !d.exclusive.Load() && len(k.admitted) > 1 {
		return d.shutOut(ctx, k.admitted[1:])
	}
	return d.setExclusive(ctx, on && (len(d.queues) > 1 || d.cfg.Spread))
}

// suspect has the key looked for, if there is one. It does not block.
func (k *keyring) suspect() {
	if k.get().Key != 0 {
		k.checkDue.send()
	}
}

// checkWhenTold looks for the key after a sign that it may be gone, and finishes what a caller's command has left.
func (k *keyring) checkWhenTold(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-k.checkDue:
		}
		if err := k.disk.direct(ctx, true, func(links []*link) error { return k.check(ctx, links[0]) }); reactionTo(err) != &noAnswer {
			k.disk.events.report(Event{Kind: EventKeyRefused, Err: err})
		}
		sleep(ctx, longestPause) // each command of a host that is kept out is such a sign
	}
}

func (k *keyring) check(ctx context.Context, first *link) error {
	if err := k.turn.take(ctx); err != nil {
		return err
	}
	defer k.turn.release()
	sessions := k.inUse(first)
	if k.unsettled {
		return k.settle(ctx, sessions)
	}
	// It registers nothing: two hosts with one key would take the reservation from each other for ever.
	if _, err := k.look(ctx, sessions[0]); err != nil || k.get().Key != 0 {
		return err
	}
	return k.narrow(ctx, false)
}
