package connect

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/iserctl/iserctl/internal/wire/chap"
)

// Secrets are the credentials of the initiator, and for mutual CHAP those of the target.
type Secrets struct{ CHAP, TargetCHAP chap.Credentials }

// IsSet reports whether s has any user or secret.
func (s Secrets) IsSet() bool { return s.CHAP.IsSet() || s.TargetCHAP.IsSet() }

func (s Secrets) equal(other Secrets) bool {
	same := func(a, b chap.Credentials) bool { return a.User == b.User && a.Secret.Reveal() == b.Secret.Reveal() }
	return same(s.CHAP, other.CHAP) && same(s.TargetCHAP, other.TargetCHAP)
}

// parseCredentials reads "user", "user%secret" or "user:secret". The colon
// divides only if there is no %, because user names are often iSCSI names.
func parseCredentials(text string) chap.Credentials {
	user, secret, ok := strings.Cut(text, "%")
	if !ok {
		user, secret, _ = strings.Cut(text, ":")
	}
	return chap.Credentials{User: user, Secret: chap.NewSecret(secret)}
}

// resolveCredentials completes those of the URL: from the file, and then from spare.
func (o *Options) resolveCredentials(spare Secrets) (warnings []string, err error) {
	if o.CHAPFile != "" {
		if o.URL, warnings, err = o.URL.withFile(o.CHAPFile); err != nil {
			return nil, err
		}
	}
	o.URL.CHAP, o.URL.TargetCHAP = o.URL.CHAP.Or(spare.CHAP), o.URL.TargetCHAP.Or(spare.TargetCHAP)
	if err := o.URL.checkCredentials(); err != nil {
		return nil, err
	}
	return append(warnings, o.URL.secretWarnings()...), nil
}

func (u URL) secretWarnings() []string { return append(u.CHAP.Warnings(), u.TargetCHAP.Warnings()...) }

// withFile returns u with the credentials that it lacks taken from a file of
// secrets. A user in u picks among those of the file.
func (u URL) withFile(path string) (URL, []string, error) {
	f, warnings, err := chap.ReadFile(path)
	if err != nil {
		return URL{}, nil, errorf(BadInput, "read the CHAP secrets: %w", err)
	}
	switch i := slices.IndexFunc(f.Users, func(c chap.Credentials) bool { return c.User == u.CHAP.User }); {
	case u.CHAP.Secret.IsSet():
	case i >= 0:
		u.CHAP = f.Users[i]
	case u.CHAP.User != "":
		return URL{}, nil, errorf(BadInput, "%s does not list the user that the URL names", path)
	case len(f.Users) > 1:
		return URL{}, nil, errorf(BadInput, "%s lists %d users; pick one with USER@ before the host in the URL", path, len(f.Users))
	default:
		u.CHAP = f.Users[0]
	}
	u.TargetCHAP = u.TargetCHAP.Or(f.Target)
	return u, warnings, nil
}

// checkCredentials refuses half a pair, since it would turn CHAP off unnoticed.
func (u URL) checkCredentials() error {
	switch {
	case u.CHAP.User != "" && !u.CHAP.Secret.IsSet():
		return errorf(BadInput, "the CHAP user has no secret: write user%%secret@ in the URL, or use %s", SecretSource)
	case u.CHAP.User == "" && u.CHAP.Secret.IsSet():
		return errorf(BadInput, "the CHAP secret has no user: write user@ in the URL, or set %s", UserSource)
	case (u.TargetCHAP.User != "") != u.TargetCHAP.Secret.IsSet():
		return errorf(BadInput, "mutual CHAP needs both target_user and target_password, from the URL or from %s", TargetCHAPSource)
	case u.TargetCHAP.IsSet() && !u.CHAP.IsSet():
		return errorf(BadInput, "mutual CHAP needs the initiator's user and secret too")
	case u.Auth != 0 && !u.CHAP.IsSet():
		return errorf(BadInput, "auth names a CHAP algorithm, but there is no user and secret")
	case u.CHAP.SameSecret(u.TargetCHAP):
		return errorf(BadInput, "%w", chap.ErrSameSecret)
	}
	if err := cmp.Or(u.CHAP.Check(), u.TargetCHAP.Check()); err != nil {
		return errorf(BadInput, "%w", err)
	}
	return nil
}

// Fingerprint tells credentials for u apart without giving them away.
func (u URL) Fingerprint(c chap.Credentials) string {
	if !c.IsSet() {
		return ""
	}
	return fmt.Sprintf("%x", machineHash("CHAP", u.Key(), c.User, c.Secret.Reveal())[:8])
}

// PortalFingerprint is Fingerprint for all the credentials that further paths have of their own.
func (o *Options) PortalFingerprint() string {
	var parts []string
	for _, p := range o.Paths()[1:] {
		if !p.secrets().equal(o.URL.secrets()) {
			parts = append(parts, p.Fingerprint(p.CHAP)+"/"+p.Fingerprint(p.TargetCHAP))
		}
	}
	return strings.Join(parts, " ")
}
