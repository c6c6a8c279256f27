package lun

import (
	"errors"
	"fmt"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/iscsi/scsi"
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
	sense, _ := errors.AsType[scsi.Sense](err)
	switch {
	case isLost(err):
		return kindError{err, block.ErrTransport}
	case hasStatus(err, scsi.StatusReservationConflict):
		return kindError{fmt.Errorf("%w: another initiator has reserved the LUN, or has preempted this one", err), block.ErrReservation}
	case sense.Code == scsi.CodeNoSpace:
		return fmt.Errorf("%w: %w; free space on the target, or discard unused blocks", block.ErrNoSpace, err)
	case sense.Code.ASC() == scsi.CodeWriteProtected.ASC():
		return fmt.Errorf("%w: %w", block.ErrReadOnly, err)
	case sense.Key == scsi.KeyMediumError:
		return kindError{err, block.ErrMedium}
	case needsNewLogin(sense): // no path took the command
		return kindError{err, block.ErrTransport}
	}
	return err
}
