package importer

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
)

func (r *route) initiatorName() string { return cmp.Or(r.initiator, r.Options.InitiatorName) }

func (r *route) hasNameOf(other *route) bool {
	return strings.EqualFold(r.initiatorName(), other.initiatorName())
}

// shareNames keeps the paths of ifaces that have an initiator name each, although an attachment
// has one. Arrays list all of a host's names together, so most take any of them on any port.
// A route gets the name of a better one only if it then shows all the same LUNs.
func shareNames(ctx context.Context, routes []*route) {
	sortByRank(routes)
	var originals, trials []*route
	for i, r := range routes {
		j := slices.IndexFunc(routes[:i], r.couldJoin)
		if j < 0 || r.hasNameOf(routes[j]) {
			continue
		}
		trial := &route{Node: r.Node}
		trial.Options.InitiatorName = routes[j].Options.InitiatorName
		originals, trials = append(originals, r), append(trials, trial)
	}
	askAll(ctx, trials)
	for i, trial := range trials {
		r := originals[i]
		if trial.err == nil && slices.EqualFunc(r.luns, trial.luns, func(a, b found) bool { return a.number == b.number && a.sameVolume(b) }) {
			trial.warnings = append(trial.warnings, fmt.Sprintf("%s will log in as %q instead of %q, since an attachment has one initiator name; it shows the same LUNs",
				r.Path, trial.initiator, r.initiator))
			*r = *trial
		}
	}
}

// couldJoin reports whether r is another way to a volume of first's, were it not for its initiator name.
func (r *route) couldJoin(first *route) bool {
	ours, theirs := first.Options.URL, r.Options.URL
	return first.AtBoot() == r.AtBoot() && ours.Scheme == theirs.Scheme && ours.PathKey() != theirs.PathKey() &&
		slices.ContainsFunc(r.luns, func(f found) bool {
			return slices.ContainsFunc(first.luns, func(g found) bool {
				return f.sameVolume(g) && (doubt(f.info) == "" || ours.Portal == theirs.Portal)
			})
		})
}

func (f found) sameVolume(g found) bool {
	return f.err == nil && g.err == nil && f.info.Identity != "" && f.info.Size == g.info.Size &&
		sameName(f.info.Vendor, volumeOf(f.info), volumeOf(g.info))
}
