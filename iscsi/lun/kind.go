package lun

import (
	"fmt"

	"github.com/iserctl/iserctl/block"
)

// kindError files an error under a kind of package block, and leaves its text alone.
type kindError struct {
	error
	kind error
}

func (e kindError) Is(target error) bool { return target == e.kind }

func (e kindError) Unwrap() error { return e.error }

// Is makes every PIError a block.ErrProtection.
func (*PIError) Is(target error) bool { return target == block.ErrProtection }

// BadBlock makes every PIError a block.BadBlockError.
func (e *PIError) BadBlock() uint64 { return e.LBA }

func invalid(format string, args ...any) error {
	return kindError{fmt.Errorf(format, args...), block.ErrInvalid}
}

// classify adds to the error of a command what a client can tell apart.
func classify(err error) error {
	if isLost(err) {
		return kindError{err, block.ErrTransport}
	}
	r := reactionTo(err)
	if r.text != "" {
		err = fmt.Errorf(r.text, err)
	}
	if r.kind != nil {
		err = kindError{err, r.kind}
	}
	return err
}
