// Package exit attaches iscsiadm's exit codes to errors, so that scripts and
// boot units written for open-iscsi keep working.
package exit

import (
	"errors"
	"fmt"
	"io/fs"
)

// Code is the exit status of a command.
type Code int

// The codes of iscsiadm(8) that iserctl uses.
const (
	OK          Code = 0
	Failure     Code = 1
	NoSession   Code = 2
	Transport   Code = 4
	Login       Code = 5 // the login may work later
	BadArgument Code = 7
	Timeout     Code = 8
	Permission  Code = 13
	LoggedIn    Code = 15
	FatalLogin  Code = 19 // trying again is useless
	NoDaemon    Code = 20
	NothingHere Code = 21
	NotAllowed  Code = 24
	Busy        Code = 28
)

type codedError struct {
	error
	code Code
}

func (e codedError) Unwrap() error { return e.error }

// With gives err a code, which overrides any that it had. It passes nil through.
func With(code Code, err error) error {
	if err == nil {
		return nil
	}
	return codedError{err, code}
}

// Errorf is fmt.Errorf with a code.
func Errorf(code Code, format string, args ...any) error {
	return With(code, fmt.Errorf(format, args...))
}

// CodeOf returns the status that a command ends with after err.
func CodeOf(err error) Code {
	if coded, ok := errors.AsType[codedError](err); ok {
		return coded.code
	}
	switch {
	case err == nil:
		return OK
	case errors.Is(err, fs.ErrPermission):
		return Permission
	}
	return Failure
}
