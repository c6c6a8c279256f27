package stack

import (
	"cmp"
	"strings"
)

// EnvPrefix begins the names of the variables that hold CHAP credentials.
const EnvPrefix = "LIBISCSI_CHAP_"

// Credentials are one side's CHAP name and secret.
type Credentials struct {
	User   string
	Secret Secret
}

// parseCredentials reads "user", "user%secret" or "user:secret". The colon
// divides only if there is no %, because user names are often iSCSI names.
func parseCredentials(text string) Credentials {
	user, secret, ok := strings.Cut(text, "%")
	if !ok {
		user, secret, _ = strings.Cut(text, ":")
	}
	return Credentials{user, newSecret(secret)}
}

func (c *Credentials) fill(getenv func(string) string, prefix string) {
	c.User = cmp.Or(c.User, getenv(prefix+"USERNAME"))
	c.Secret = cmp.Or(c.Secret, newSecret(getenv(prefix+"PASSWORD")))
}

// WithEnv returns u with the credentials that it lacks taken from libiscsi's
// variables. Half a pair is an error, since it would turn CHAP off unnoticed.
func (u URL) WithEnv(getenv func(string) string) (URL, error) {
	u.CHAP.fill(getenv, EnvPrefix)
	u.TargetCHAP.fill(getenv, EnvPrefix+"TARGET_")
	switch {
	case u.CHAP.User != "" && !u.CHAP.Secret.isSet():
		return URL{}, badURL("the CHAP user has no secret: write user%secret@ or set " + EnvPrefix + "PASSWORD")
	case u.CHAP.User == "" && u.CHAP.Secret.isSet():
		return URL{}, badURL("the CHAP secret has no user: write user@ or set " + EnvPrefix + "USERNAME")
	case (u.TargetCHAP.User != "") != u.TargetCHAP.Secret.isSet():
		return URL{}, badURL("mutual CHAP needs both target_user and target_password, from the URL or from " +
			EnvPrefix + "TARGET_USERNAME and " + EnvPrefix + "TARGET_PASSWORD")
	case u.TargetCHAP.User != "" && u.CHAP.User == "":
		return URL{}, badURL("mutual CHAP needs the initiator's user and secret too")
	}
	return u, nil
}
