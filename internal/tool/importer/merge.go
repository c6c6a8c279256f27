package importer

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/iserctl/iserctl/internal/attach/saved"
	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/connect"
	"github.com/iserctl/iserctl/internal/connect/option"
	"github.com/iserctl/iserctl/internal/wire/chap"
	"github.com/iserctl/iserctl/iscsi/lun"
)

// multipathRecovery is the longest recovery timeout that looks meant for dm-multipath.
const multipathRecovery = 15 * time.Second

// sortByRank gives the first word to the routes that are used at boot, and among those to the
// ones over iSER. Next come those without CHAP, since a further path can add secrets but not drop them.
func sortByRank(routes []*route) {
	rank := func(r *route) (n int) {
		u := r.Options.URL
		for _, worse := range []bool{!r.AtBoot(), u.Scheme != connect.SchemeISER, u.CHAP.IsSet(), r.stranded} {
			if n *= 2; worse {
				n++
			}
		}
		return n
	}
	slices.SortStableFunc(routes, func(a, b *route) int { return cmp.Or(rank(a)-rank(b), byTarget(a.Options.URL, b.Options.URL)) })
}

func byTarget(a, b connect.URL) int {
	return cmp.Compare(strings.ToLower(a.Target), strings.ToLower(b.Target))
}

// merge makes one attachment of each volume.
func (p *Plan) merge(routes []*route) {
	sortByRank(routes)
	for _, r := range routes {
		for _, warning := range slices.Concat(r.Remarks, r.warnings) {
			p.warnf("%s", warning)
		}
		for _, f := range r.luns {
			if f.err == nil {
				p.add(r, f)
			}
		}
	}
	for _, r := range routes { // last, so that a login tries the portals that answer first
		if r.err != nil {
			p.addUnseen(r, r.err, func(int) bool { return true })
		}
		for _, f := range r.luns {
			if f.err == nil {
				continue
			}
			if err := fmt.Errorf("LUN %d: %w", f.number, f.err); !p.addNamed(r, f, err) {
				p.addUnseen(r, err, func(n int) bool { return n == f.number })
			}
		}
	}
	slices.SortStableFunc(p.attachments, func(a, b *attachment) int { return byTarget(a.saved.Options.URL, b.saved.Options.URL) })
	for _, a := range p.attachments {
		if o := a.saved.Options; len(o.Portals) > 0 && o.RecoveryTimeout <= multipathRecovery {
			p.warnf("%s: I/O will fail once all portals are down for %v; if multipath made it wait longer, raise recovery_timeout in the saved attachments",
				a.paths[0].Path, o.RecoveryTimeout)
		}
	}
}

// add makes r a path to the volume that it showed as f.
func (p *Plan) add(r *route, f found) {
	o := option.Login{Options: r.Options, Volume: volumeOf(f.info)}
	o.URL.LUN = f.number
	i := slices.IndexFunc(p.attachments, func(a *attachment) bool { return a.info.Serial == f.info.Serial && a.is(o.URL, f.info) })
	if i < 0 {
		i = slices.IndexFunc(p.attachments, func(a *attachment) bool { return a.is(o.URL, f.info) })
	}
	if i < 0 {
		p.addVolume(r, o, f.info)
		return
	}
	a := p.attachments[i]
	a.serials[o.URL.Portal] = f.info.Serial
	if slices.Contains(a.paths, r) {
		p.warnf("%s: LUN %d is left out, since it names itself as the volume at %s does; if it is another one, save it with \"iserctl login --persist\"",
			r.Path, f.number, a.saved.Options.URL)
	} else if why := p.join(a, r, f.number); why != "" {
		a.spares = append(a.spares, r)
		p.warnf("%s is left out as a path beside %s: %s", r.Path, a.paths[0].Path, why)
	}
}

// addVolume makes an attachment of a LUN that is not known to be another's volume.
func (p *Plan) addVolume(r *route, o option.Login, info lun.Info) {
	if i := slices.IndexFunc(p.attachments, func(a *attachment) bool { return a.saved.Options.URL.Key() == o.URL.Key() }); i >= 0 {
		p.refuse(r, fmt.Errorf("LUN %d is another volume than the one that %s finds at %s, and a URL has one saved attachment; "+
			"use another portal or LUN number for it", o.URL.LUN, p.attachments[i].paths[0].Path, o.URL))
		return
	}
	p.warnOfNamesakes(o, info)
	p.attachments = append(p.attachments, &attachment{
		saved: saved.Attachment{Options: o, Manual: !r.AtBoot()}, info: info, outcome: isNew,
		paths: []*route{r}, serials: map[string]string{o.URL.Portal: info.Serial},
	})
}

// warnOfNamesakes remarks on an attachment with the identity of a new one, and first on one that may be the same volume.
func (p *Plan) warnOfNamesakes(o option.Login, info lun.Info) {
	namesakes := slices.DeleteFunc(slices.Clone(p.attachments), func(a *attachment) bool {
		return !a.namedAs(o.Volume) || info.Identity == "" && !sameLUN(a.saved.Options.URL, o.URL)
	})
	if len(namesakes) == 0 {
		return
	}
	a := namesakes[max(slices.IndexFunc(namesakes, func(a *attachment) bool { return a.unlike(o.URL, info) == "" }), 0)]
	have, why := a.saved.Options.URL, a.unlike(o.URL, info)
	if why == "" {
		why = cmp.Or(doubt(a.info), "one portal shows two serial numbers for them") + "; if the two are one volume, remove one saved attachment, since writing through both destroys data"
		if sameLUN(have, o.URL) && info.Identity != "" {
			why += ", and add its portal to the other's portals"
		}
	}
	if info.Identity != "" {
		why += "; two such volumes share their links in by-id, so mount them by UUID or /dev/disk/by-path"
	}
	p.warnf("%s is kept apart from %s, which names itself alike: %s", o.URL, have, why)
}

// refuse notes that r leads to a LUN that is not imported.
func (p *Plan) refuse(r *route, err error) {
	r.partial = true
	p.Problems = append(p.Problems, fmt.Errorf("%s: %w", r.Path, err))
}

// nameIsShared reports whether the node records have shown two targets with that name.
func (p *Plan) nameIsShared(target string) bool {
	seen := map[int]bool{}
	for _, a := range p.attachments {
		if u, ok := a.pathTo(target); ok {
			if seen[u.LUN] {
				return true
			}
			seen[u.LUN] = true
		}
	}
	return false
}

// pathTo returns a's first path through the target of that name.
func (a *attachment) pathTo(target string) (connect.URL, bool) {
	for _, u := range a.saved.Options.Paths() {
		if strings.EqualFold(u.Target, target) {
			return u, true
		}
	}
	return connect.URL{}, false
}

// addNamed settles a LUN that cannot be opened, and reports whether the names that it has told are enough for that.
func (p *Plan) addNamed(r *route, f found, err error) bool {
	if doubt(f.info) != "" {
		return false
	}
	same := slices.DeleteFunc(slices.Clone(p.attachments), func(a *attachment) bool {
		serial, seen := a.serials[r.Options.URL.Portal]
		return !a.namedAs(volumeOf(f.info)) || seen && serial != f.info.Serial
	})
	switch {
	case len(same) == 0:
		p.refuse(r, err)
	case len(same) > 1 || p.join(same[0], r, f.number) != "":
		return false
	default:
		p.warnKept(r, err)
	}
	return true
}

func (p *Plan) warnKept(r *route, err error) {
	p.warnf("%s is kept as a further portal, although it does not work now: %v", r.Path, err)
}

// addUnseen makes r a path to those LUNs of its target that it could not show, where another
// route has shown them. That is safe where a path can prove the volume, as each must before it gets any I/O.
func (p *Plan) addUnseen(r *route, err error, wanted func(lun int) bool) {
	var joined, covered, doubtful bool
	theirs := r.Options.URL
	shared := p.nameIsShared(theirs.Target)
	for _, a := range p.attachments {
		u, ok := a.pathTo(theirs.Target)
		if !ok || !wanted(u.LUN) {
			continue
		}
		if u.Portal != theirs.Portal && (shared || doubt(a.info) != "") {
			doubtful = true
			continue
		}
		// Not a portal that refuses us: it would be asked for ever, and may be another array's.
		code := exit.CodeOf(err)
		joined = code != exit.NotAllowed && code != exit.FatalLogin && code != exit.NothingHere && p.join(a, r, u.LUN) == "" || joined
		covered = covered || !r.AtBoot() && !a.saved.Manual
	}
	switch {
	case doubtful:
		p.refuse(r, fmt.Errorf("%w; it may be another server with that target name, so import it when it works", err))
	case joined:
		p.warnKept(r, err)
	case covered:
		p.warnf("%s is left out, since open-iscsi does not use it at boot and it does not work now: %v", r.Path, err)
	default:
		p.refuse(r, err)
	}
}

// join adds the LUN with that number on r to the paths of a, or says why it cannot.
func (p *Plan) join(a *attachment, r *route, number int) (whyNot string) {
	o, first := &a.saved.Options, a.paths[0]
	ours, theirs := o.URL, r.Options.URL
	theirs.LUN = number
	if ours.Auth != 0 && theirs.Auth == 0 { // a path takes what it does not say from the first
		theirs.Auth = chap.MD5
	}
	if sameLUN(ours, theirs) {
		theirs.Target = ours.Target
	}
	switch {
	case first.AtBoot() && !r.AtBoot():
		return "open-iscsi does not use it at boot"
	case theirs.Scheme != ours.Scheme:
		return "an attachment is either iSER or TCP"
	case !r.hasNameOf(first):
		return "an attachment has one initiator name"
	case slices.ContainsFunc(o.Paths(), func(u connect.URL) bool { return u.PathKey() == theirs.PathKey() }):
	case ours.CHAP.IsSet() && !theirs.CHAP.IsSet():
		return "it has no CHAP secret, and would get that of the first path"
	case a.info.Identity == "":
		return "several paths need a LUN with a designator"
	case len(o.Portals) == lun.MaxPaths-1:
		return fmt.Sprintf("an attachment has at most %d paths", lun.MaxPaths)
	default:
		o.AddPath(theirs)
	}
	a.paths, a.saved.Manual = append(a.paths, r), a.saved.Manual && !r.AtBoot()
	if differences := settingsOf(first.Options, connect.URL{}).Differences(settingsOf(r.Options, connect.URL{})); differences != nil {
		p.warnf("%s differs in %s from %s, whose settings hold for both", r.Path, differences, first.Path)
	}
	return ""
}

// settingsOf returns the settings of o with the options of one path, to compare them with those of a login to another URL.
func settingsOf(o connect.Options, path connect.URL) option.Settings {
	path.Scheme, path.Portal, path.Target, path.LUN = "", "", "", 0 // they are part of a secret's fingerprint
	if path.Bind = ""; path.Auth == chap.MD5 {
		path.Auth = 0
	}
	o.URL, o.Portals, o.PortalSecrets = path, nil, nil
	return (&option.Login{Options: o}).Settings()
}
