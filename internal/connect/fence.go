package connect

import (
	"context"
	"slices"
	"strings"

	"github.com/iserctl/iserctl/iscsi/lun"
)

// Earlier describes the sessions of an earlier attachment of a LUN, and the way to them.
type Earlier struct {
	lun.Earlier      // but for its Paths, which Fence makes of the rest
	Scheme, Provider string
	// Portals has all of its paths, in their order, as ParsePath reads them beside Target and LUN.
	Portals []string
	Target  string // if empty, it and LUN are those of the present URL
	LUN     int
}

// Sessions returns those that carry the I/O of o, if isid is the first one's.
func (o *Options) Sessions(isid [6]byte) lun.Sessions {
	s := lun.Sessions{InitiatorName: o.InitiatorName, ISID: isid, Queues: max(o.Queues, 1)}
	if o.PathPolicy == PathSpread {
		s.Paths = 1 + len(o.Portals)
	}
	return s
}

// Unknown describes all the sessions that an attachment with the paths of o and the name
// and ISID of s can have had, whatever its queues and its path policy.
func (o *Options) Unknown(s lun.Sessions) []Earlier {
	old := Earlier{Scheme: o.URL.Scheme, Provider: o.Provider, Portals: append([]string{o.URL.spell(o.URL)}, o.Portals...)}
	old.Sessions = lun.Sessions{InitiatorName: s.InitiatorName, ISID: s.ISID, Queues: lun.MaxQueues}
	if len(o.Portals) == 0 {
		return []Earlier{old}
	}
	spread := old
	spread.Sessions.Paths = len(old.Portals)
	return []Earlier{old, spread}
}

// Fence ends earlier sessions, before disk gets its first request. It logs in with the secrets of o.
func (o Options) Fence(ctx context.Context, disk *lun.Disk, sets ...Earlier) error {
	for _, old := range sets {
		if err := o.fence(ctx, disk, old); err != nil {
			return err
		}
	}
	return nil
}

func (o Options) fence(ctx context.Context, disk *lun.Disk, old Earlier) error {
	if old.Scheme != o.URL.Scheme {
		o.Provider, o.Registration, o.PIOffload = old.Provider, "", false
	}
	first, paths := o.URL, o.Paths()
	if first.Scheme = old.Scheme; old.Target != "" {
		first.Target, first.LUN = old.Target, old.LUN
	}
	for _, text := range old.Portals {
		p, err := first.ParsePath(text)
		if err != nil {
			return errorf(Other, "a path of the earlier attachment: %w", err)
		}
		old.Paths = append(old.Paths, o.route(recognize(p, paths)))
	}
	// A target that puts a login off takes up one limit, and the reset needs another.
	o.LoginTimeout = 2 * max(o.LoginTimeout, OpenTimeout)
	ctx, cancel := o.limitLogin(ctx)
	defer cancel()
	if err := disk.Fence(ctx, old.Earlier); err != nil {
		return o.loginFailed(ctx, err)
	}
	return nil
}

// recognize gives an old path the credentials and options of the present one that is most like
// it. Only the very same path gets that one's name, since a fence spares the path that is in use.
func recognize(old URL, paths []URL) (_ URL, name string) {
	sameTarget := func(p URL) bool { return strings.EqualFold(p.Target, old.Target) }
	samePortal := func(p URL) bool { return sameTarget(p) && p.Portal == old.Portal }
	if i := slices.IndexFunc(paths, func(p URL) bool {
		return samePortal(p) && p.Target == old.Target && p.LUN == old.LUN && p.Bind == old.Bind
	}); i >= 0 {
		return paths[i], pathNames(paths)[i]
	}
	like := paths[0]
	for _, isLike := range []func(URL) bool{sameTarget, samePortal} {
		if i := slices.IndexFunc(paths, isLike); i >= 0 {
			like = paths[i]
			old.Auth, old.HeaderDigest, old.DataDigest = like.Auth, like.HeaderDigest, like.DataDigest
		}
	}
	old.CHAP, old.TargetCHAP = like.CHAP, like.TargetCHAP
	return old, old.Shareable()
}
