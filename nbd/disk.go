package nbd

import "github.com/iserctl/iserctl/block"

// MaxPayload is the size of the largest read or write, in bytes.
const MaxPayload = block.MaxPayload

// The storage behind an export is described by package block.
type (
	// Disk is [block.Disk].
	Disk = block.Disk
	// SharedDisk is [block.SharedDisk].
	SharedDisk = block.SharedDisk
	// Departure is [block.Departure].
	Departure = block.Departure
	// Geometry is [block.Geometry].
	Geometry = block.Geometry
	// Op is [block.Op].
	Op = block.Op
	// Request is [block.Request].
	Request = block.Request
	// Owner is [block.Owner].
	Owner = block.Owner
)

// The operations of a Disk.
const (
	OpRead        = block.OpRead
	OpWrite       = block.OpWrite
	OpFlush       = block.OpFlush
	OpTrim        = block.OpTrim
	OpWriteZeroes = block.OpWriteZeroes
)

// Errors of a Disk that an NBD client can tell apart. Any other is an I/O error.
var (
	ErrReadOnly = block.ErrReadOnly
	ErrNoSpace  = block.ErrNoSpace
	ErrShutdown = block.ErrShutdown
)
