package block

import "errors"

// Errors of a Disk that a client can tell apart. Any other is an I/O error.
var (
	ErrReadOnly = errors.New("the disk is read-only")
	ErrNoSpace  = errors.New("the disk has no space left")
	ErrShutdown = errors.New("the disk is shutting down")
)
