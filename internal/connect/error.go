package connect

import (
	"errors"
	"fmt"
	"slices"
)

// Kind sorts failures by what a caller can do about them.
type Kind uint8

// The kinds of Error.
const (
	Other       Kind = iota
	BadInput         // the URL or an option is wrong, and no portal was contacted
	Unreachable      // there is no connection, or it was lost
	TimedOut         // the portal did not answer in time
	NotAllowed       // the target does not admit this initiator, or failed to prove itself
	Refused          // trying again is useless
	LoginFailed      // it may work later
)

// Term is a word in a message that each caller spells in its own way: the name of
// a field of Options or Discovery, or one of the constants below.
type Term string

// Where credentials come from, beside the URL.
const (
	CHAPSource       Term = "the options"
	UserSource       Term = "the user in Options.CHAP"
	SecretSource     Term = "Options.CHAP"
	TargetCHAPSource Term = "Options.TargetCHAP"
)

// Further terms that are no field.
const (
	DiscoverCall Term = "Discover"
	RequiringPI  Term = "PIRequire"
	AutoPI       Term = "PIAuto"
	WithoutPI    Term = "PIOff"
)

// The fields that messages name.
const (
	termCHAPFile      Term = "SessionCHAPFile"
	termNoAuth        Term = "NoSessionAuth"
	termInitiatorName Term = "InitiatorName"
	termISID          Term = "ISID"
	termPI            Term = "PI"
	termPIOffload     Term = "PIOffload"
	termPortals       Term = "Portals"
	termProvider      Term = "Provider"
	termRegistration  Term = "Registration"
)

// Error is a failure with its kind. Its message names the cause and, where it can, the fix.
type Error struct {
	Kind Kind

	err    error
	format string
	args   []any
}

// errorf is fmt.Errorf with a kind. Each option that it names is a Term among args.
func errorf(kind Kind, format string, args ...any) error {
	return &Error{kind, fmt.Errorf(format, args...), format, args}
}

func (e *Error) Error() string { return e.err.Error() }
func (e *Error) Unwrap() error { return e.err }

// Spelled returns the message with the caller's words for its terms.
func (e *Error) Spelled(spell func(Term) string) string {
	args := slices.Clone(e.args)
	for i, arg := range args {
		if term, ok := arg.(Term); ok {
			args[i] = spell(term)
		}
	}
	return fmt.Errorf(e.format, args...).Error()
}

// KindOf returns the kind of the first Error in err's tree.
func KindOf(err error) Kind {
	if e, ok := errors.AsType[*Error](err); ok {
		return e.Kind
	}
	return Other
}
