package connect

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/iserctl/iserctl/internal/wire/chap"
)

// An element of Options.Portals is a portal with any options, or a whole URL. What it leaves
// out it takes from Options.URL, except for bind: one port for all paths would fail for all.
// Once resolved it has no credentials, and says only how it differs from Options.URL.

// ParsePath reads an element of Options.Portals beside u. The result has only the
// credentials that text has. As with ParseURL, the errors quote nothing.
func (u URL) ParsePath(text string) (URL, error) {
	p, text := u, strings.TrimSpace(text)
	p.CHAP, p.TargetCHAP, p.Bind = chap.Credentials{}, chap.Credentials{}, ""
	var err error
	if address, _, _ := strings.Cut(text, "?"); IsURL(address) {
		err = p.parse(text, strconv.Itoa(u.LUN))
	} else if strings.ContainsAny(address, "/@") {
		err = errors.New("a user or a target name needs iser:// or iscsi:// in front")
	} else {
		err = p.parse(u.Scheme+"://"+text, "")
	}
	switch {
	case err != nil:
		return URL{}, fmt.Errorf("%w; the form is host[:port][?bind=INTERFACE], or a whole URL", err)
	case p.Scheme != u.Scheme:
		return URL{}, fmt.Errorf("all paths need the same transport, and the first has %s://", u.Scheme)
	case p.Serial != u.Serial && strings.ContainsFunc(p.Serial, func(r rune) bool { return r <= ' ' || r > '~' }):
		return URL{}, errors.New("the force_usn of a further path must be printable ASCII, without spaces")
	}
	return p, nil
}

// spell is the reverse of ParsePath, but for the credentials. Its result has no white space.
func (u URL) spell(p URL) string {
	text, options := p.Portal, p.optionsBeyond(u)
	if p.Target != u.Target || p.LUN != u.LUN {
		text = p.String()
	}
	if p.Serial != u.Serial && p.Serial != "" {
		options = append(options, "force_usn="+p.Serial)
	}
	return withOptions(text, options)
}

// PathKey is the same for all spellings of one path, and is its key in Options.PortalSecrets.
func (u URL) PathKey() string { return u.Key() + "?bind=" + u.Bind }

func (u URL) secrets() Secrets { return Secrets{u.CHAP, u.TargetCHAP} }

// withSecrets returns u with the credentials of own, or else those of first. Mutual CHAP is
// not inherited with another user, since each target proves itself with a secret of its own.
func (u URL) withSecrets(own Secrets, first URL) URL {
	switch u.CHAP, u.TargetCHAP = own.CHAP, own.TargetCHAP; {
	case !own.IsSet():
		u.CHAP, u.TargetCHAP = first.CHAP, first.TargetCHAP
	case !own.CHAP.IsSet():
		u.CHAP = first.CHAP
	}
	return u
}

// Paths returns the URL of each path with its credentials, beginning with o.URL. It leaves
// out what Resolve would refuse as malformed.
func (o *Options) Paths() []URL {
	paths := []URL{o.URL}
	for _, text := range o.Portals {
		if p, err := o.URL.ParsePath(text); err == nil {
			paths = append(paths, p.withSecrets(o.ownSecrets(p), o.URL))
		}
	}
	return paths
}

func (o *Options) ownSecrets(p URL) Secrets {
	if p.secrets().IsSet() {
		return p.secrets()
	}
	return o.PortalSecrets[p.PathKey()]
}

// AddPath makes p, which has the scheme of o.URL, a further path. It changes no copy of o.
func (o *Options) AddPath(p URL) {
	o.Portals = append(slices.Clip(o.Portals), o.URL.spell(p))
	if own := p.secrets(); own.IsSet() && !own.equal(o.URL.secrets()) {
		o.SetSecrets(p, own)
	}
}

// SetSecrets gives the further path p credentials of its own. It changes no copy of o.
func (o *Options) SetSecrets(p URL, own Secrets) {
	all := map[string]Secrets{}
	maps.Copy(all, o.PortalSecrets)
	all[p.PathKey()], o.PortalSecrets = own, all
}

// LiftSecrets moves any credentials out of Portals, into PortalSecrets.
func (o *Options) LiftSecrets() {
	o.Portals = slices.Clone(o.Portals)
	for i, text := range o.Portals {
		if p, err := o.URL.ParsePath(text); err == nil && p.secrets().IsSet() {
			o.Portals[i] = o.URL.spell(p)
			o.SetSecrets(p, p.secrets())
		}
	}
}

// ForLUN returns o for another LUN of its target, which has that number on every path.
func (o Options) ForLUN(number int) Options {
	paths := o.Paths()
	o.URL.LUN, o.Portals, o.PortalSecrets = number, nil, nil
	for _, p := range paths[1:] {
		p.LUN = number
		o.AddPath(p)
	}
	return o
}

// resolvePaths follows resolveCredentials.
func (o *Options) resolvePaths(spare Secrets) (warnings []string, err error) {
	asked, all := *o, []URL{o.URL}
	o.Portals, o.PortalSecrets = nil, nil
	for i, text := range asked.Portals {
		p, err := o.URL.ParsePath(text)
		if err == nil {
			p, err = o.completeSecrets(p.withSecrets(asked.ownSecrets(p), o.URL), spare)
		}
		if err == nil && o.URL.Scheme != SchemeTCP && (p.HeaderDigest || p.DataDigest) {
			err = errNoDigests
		}
		if err != nil {
			return nil, errorf(BadInput, "%s%s: %w", termPortals, ordinal(i, len(asked.Portals)), err)
		}
		// People list all of a target's portals, the URL's too.
		if same := slices.IndexFunc(all, func(other URL) bool { return other.PathKey() == p.PathKey() }); same < 0 {
			all = append(all, p)
			o.AddPath(p)
			warnings = slices.Concat(warnings, p.secretWarnings(), NameWarnings("target", p.Target))
		} else if p.Target = all[same].Target; o.URL.spell(p) != o.URL.spell(all[same]) || !p.secrets().equal(all[same].secrets()) {
			return nil, errorf(BadInput, "%s: the path to %v is given twice, with other options or credentials; leave one out", termPortals, p)
		}
	}
	return warnings, nil
}

// ordinal tells which of several elements an error is about, since it cannot quote one.
func ordinal(i, of int) string {
	if of == 1 {
		return ""
	}
	return fmt.Sprintf(" (number %d)", i+1)
}

// completeSecrets finds the secret for a path that names only its user.
func (o *Options) completeSecrets(p URL, spare Secrets) (_ URL, err error) {
	switch {
	case p.CHAP.User == "" || p.CHAP.Secret.IsSet():
	case p.CHAP.User == o.URL.CHAP.User:
		p.CHAP, p.TargetCHAP = o.URL.CHAP, p.TargetCHAP.Or(o.URL.TargetCHAP)
	case o.CHAPFile != "":
		if p, _, err = p.withFile(o.CHAPFile); err != nil { // its warnings have been given
			return p, err
		}
	default:
		p.CHAP = p.CHAP.Or(spare.CHAP)
	}
	return p, p.checkCredentials()
}

// pathNames returns what listings and logs call each path: its portal, and
// where another has that too, also what sets it apart.
func pathNames(paths []URL) []string {
	names := make([]string, len(paths))
	for i, p := range paths {
		sharers := slices.DeleteFunc(slices.Clone(paths), func(other URL) bool { return other.Portal != p.Portal })
		names[i] = p.Portal
		if slices.ContainsFunc(sharers, func(other URL) bool { return other.Key() != p.Key() }) {
			names[i] = strings.TrimPrefix(p.String(), p.Scheme+"://")
		}
		if len(sharers) > 1 && p.Bind != "" {
			names[i] += "?bind=" + p.Bind
		}
	}
	return names
}
