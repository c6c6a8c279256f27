package stack

import (
	"fmt"
	"io"
	"strconv"
	"strings"
)

const mask = "********"

// Secret is a password. It prints and marshals as a mask. Only gob, which
// carries a login's options to the process that serves it, sees the text.
type Secret struct {
	// A pointer, because fmt calls no method on a value in an unexported field.
	text *string
}

func newSecret(text string) Secret {
	if text == "" {
		return Secret{}
	}
	return Secret{&text}
}

func (s Secret) isSet() bool { return s.text != nil }

// Format prints the mask for every verb.
func (Secret) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, mask) }

// MarshalText returns the mask.
func (Secret) MarshalText() ([]byte, error) { return []byte(mask), nil }

// GobEncode returns the secret itself.
func (s Secret) GobEncode() ([]byte, error) {
	if !s.isSet() {
		return nil, nil
	}
	return []byte(*s.text), nil
}

// GobDecode undoes GobEncode.
func (s *Secret) GobDecode(b []byte) error {
	*s = newSecret(string(b))
	return nil
}

// Redact masks in message whatever could be a secret in one of args. A URL in
// the wrong place on a command line is quoted by code that does not know it for one.
func Redact(message string, args []string) string {
	hide := func(before, secret, after string) {
		quoted := strconv.Quote(secret)
		for _, form := range []string{secret, quoted[1 : len(quoted)-1]} {
			message = strings.ReplaceAll(message, before+form+after, before+mask+after)
		}
	}
	for _, arg := range args {
		if _, secret, ok := strings.Cut(arg, "password="); ok && secret != "" {
			hide("password=", secret, "")
		}
		if _, rest, ok := strings.Cut(arg, "://"); ok {
			arg = rest
		}
		if at := strings.LastIndexByte(arg, '@'); at >= 0 {
			if i := strings.IndexAny(arg[:at], "%:"); i >= 0 {
				hide(arg[i:i+1], arg[i+1:at], "@")
			}
		}
	}
	return message
}
