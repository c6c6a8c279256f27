package chap

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"strings"
)

// Mask is what a Secret prints as.
const Mask = "********"

const (
	// minSecret is the 96 bits of RFC 7143, 9.2.1. Real secrets are often shorter.
	minSecret = 12
	// maxUser is the size of the longest text value (RFC 7143, 6.1).
	maxUser = 255
)

// ErrSameSecret refuses what RFC 7143, 9.2.1 forbids: one secret for both ends
// lets a peer answer a challenge by having the challenger answer it first.
var ErrSameSecret = errors.New("the initiator's and the target's CHAP secrets must differ")

// Secret is a password. It prints and marshals as a mask. Only Reveal and gob,
// which carries a login's options to the process that serves it, see the text.
type Secret struct {
	// A pointer, because fmt calls no method on a value in an unexported field.
	text *string
}

// NewSecret wraps text. The empty text gives the zero Secret.
func NewSecret(text string) Secret {
	if text == "" {
		return Secret{}
	}
	return Secret{&text}
}

// IsSet reports whether s is not empty.
func (s Secret) IsSet() bool { return s.text != nil }

// Reveal returns the secret itself.
func (s Secret) Reveal() string {
	if !s.IsSet() {
		return ""
	}
	return *s.text
}

// Format prints the mask for every verb.
func (Secret) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, Mask) }

// MarshalText returns the mask.
func (Secret) MarshalText() ([]byte, error) { return []byte(Mask), nil }

// GobEncode returns the secret itself.
func (s Secret) GobEncode() ([]byte, error) { return []byte(s.Reveal()), nil }

// GobDecode undoes GobEncode.
func (s *Secret) GobDecode(b []byte) error {
	*s = NewSecret(string(b))
	return nil
}

// Credentials are one side's CHAP name and secret.
type Credentials struct {
	User   string
	Secret Secret
}

// IsSet reports whether c has a name or a secret.
func (c Credentials) IsSet() bool { return c.User != "" || c.Secret.IsSet() }

// Or returns c with the name or the secret that it lacks taken from spare.
func (c Credentials) Or(spare Credentials) Credentials {
	return Credentials{User: cmp.Or(c.User, spare.User), Secret: cmp.Or(c.Secret, spare.Secret)}
}

// Check refuses credentials that are set, but cannot go into a login.
func (c Credentials) Check() error {
	switch {
	case c.Secret.IsSet() != (c.User != ""):
		return errors.New("CHAP needs both a user and a secret")
	case len(c.User) > maxUser || strings.ContainsRune(c.User, 0):
		return fmt.Errorf("a CHAP user must be at most %d bytes, with no zero byte", maxUser)
	}
	return nil
}

// SameSecret reports whether c and other have one secret.
func (c Credentials) SameSecret(other Credentials) bool {
	return c.Secret.IsSet() && c.Secret.Reveal() == other.Secret.Reveal()
}

// Warnings remarks on a secret that is easy to guess. It is used all the same.
func (c Credentials) Warnings() []string {
	if n := len(c.Secret.Reveal()); n == 0 || n >= minSecret {
		return nil
	}
	return []string{fmt.Sprintf("the CHAP secret of %q is shorter than %d bytes; whoever records a login can guess it", c.User, minSecret)}
}
