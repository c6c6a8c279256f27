package connect

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/wire/chap"
)

// EnvPrefix begins the names of the variables that hold CHAP credentials.
const EnvPrefix = "LIBISCSI_CHAP_"

// parseCredentials reads "user", "user%secret" or "user:secret". The colon
// divides only if there is no %, because user names are often iSCSI names.
func parseCredentials(text string) chap.Credentials {
	user, secret, ok := strings.Cut(text, "%")
	if !ok {
		user, secret, _ = strings.Cut(text, ":")
	}
	return chap.Credentials{User: user, Secret: chap.NewSecret(secret)}
}

// resolveCredentials completes those of the URL: from the file, and then from the environment.
func (o *Options) resolveCredentials() (warnings []string, err error) {
	if o.CHAPFile != "" {
		if o.URL, warnings, err = o.URL.withFile(o.CHAPFile); err != nil {
			return nil, err
		}
	}
	if o.URL, err = o.URL.withEnv(os.Getenv); err != nil {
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
		code := exit.BadArgument
		if errors.Is(err, fs.ErrPermission) {
			code = exit.Permission
		}
		return URL{}, nil, exit.Errorf(code, "read the CHAP secrets: %w", err)
	}
	switch i := slices.IndexFunc(f.Users, func(c chap.Credentials) bool { return c.User == u.CHAP.User }); {
	case u.CHAP.Secret.IsSet():
	case i >= 0:
		u.CHAP = f.Users[i]
	case u.CHAP.User != "":
		return URL{}, nil, exit.Errorf(exit.BadArgument, "%s does not list the user that the URL names", path)
	case len(f.Users) > 1:
		return URL{}, nil, exit.Errorf(exit.BadArgument, "%s lists %d users; pick one with USER@ before the host in the URL", path, len(f.Users))
	default:
		u.CHAP = f.Users[0]
	}
	fill(&u.TargetCHAP, f.Target)
	return u, warnings, nil
}

func fill(c *chap.Credentials, from chap.Credentials) {
	c.User, c.Secret = cmp.Or(c.User, from.User), cmp.Or(c.Secret, from.Secret)
}

// withEnv returns u with the credentials that it lacks taken from libiscsi's
// variables. Half a pair is an error, since it would turn CHAP off unnoticed.
func (u URL) withEnv(getenv func(string) string) (URL, error) {
	for prefix, c := range map[string]*chap.Credentials{EnvPrefix: &u.CHAP, EnvPrefix + "TARGET_": &u.TargetCHAP} {
		fill(c, chap.Credentials{User: getenv(prefix + "USERNAME"), Secret: chap.NewSecret(getenv(prefix + "PASSWORD"))})
	}
	switch {
	case u.CHAP.User != "" && !u.CHAP.Secret.IsSet():
		return URL{}, badURL("the CHAP user has no secret: write user%secret@, set " + EnvPrefix + "PASSWORD or give --chap-file")
	case u.CHAP.User == "" && u.CHAP.Secret.IsSet():
		return URL{}, badURL("the CHAP secret has no user: write user@ or set " + EnvPrefix + "USERNAME")
	case (u.TargetCHAP.User != "") != u.TargetCHAP.Secret.IsSet():
		return URL{}, badURL("mutual CHAP needs both target_user and target_password, from the URL or from " +
			EnvPrefix + "TARGET_USERNAME and " + EnvPrefix + "TARGET_PASSWORD")
	case u.TargetCHAP.IsSet() && !u.CHAP.IsSet():
		return URL{}, badURL("mutual CHAP needs the initiator's user and secret too")
	case u.Auth != 0 && !u.CHAP.IsSet():
		return URL{}, badURL("auth names a CHAP algorithm, but there is no user and secret")
	case u.CHAP.SameSecret(u.TargetCHAP):
		return URL{}, exit.With(exit.BadArgument, chap.ErrSameSecret)
	}
	return u, exit.With(exit.BadArgument, cmp.Or(u.CHAP.Check(), u.TargetCHAP.Check()))
}

// fingerprint tells credentials apart without giving them away.
func fingerprint(c chap.Credentials, u URL) string {
	if !c.IsSet() {
		return ""
	}
	return fmt.Sprintf("%x", machineHash("CHAP", u.Key(), c.User, c.Secret.Reveal())[:8])
}
