// Package frontend has the ways in which a disk appears to its users: as a kernel
// device of NBD or ublk, or on a socket. An attachment reaches them only through
// Frontend, and its runtime record names the Kind.
package frontend

import (
	"context"
	"errors"
	"os"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/internal/connect/option"
)

// Kind names a front end in the runtime record and in listings.
type Kind string

var frontends = map[Kind]Frontend{
	option.NBD:       nbdDevice{},
	option.NBDSocket: nbdSocket{},
	option.VhostSCSI: vhostSCSI{},
	option.VhostBlk:  vhostBlk{},
	option.Ublk:      ublkDevice{},
}

// KindOf returns the kind that a login asks for.
func KindOf(l *option.Login) Kind {
	kind, _ := l.Frontend()
	return Kind(kind)
}

// Frontend returns nil for a kind that this version does not have.
func (k Kind) Frontend() Frontend { return frontends[k] }

// Device returns the front end if it makes a kernel block device.
func (k Kind) Device() (Device, bool) {
	d, ok := frontends[k].(Device)
	return d, ok
}

// IsDevice reports whether Device succeeds.
func (k Kind) IsDevice() bool {
	_, ok := k.Device()
	return ok
}

// Frontend is one way for a disk to appear.
type Frontend interface {
	// Reserve comes before the login, so that a mistake shows at once.
	Reserve(ctx context.Context, c Config) (Export, error)
	// Remove takes away what a dead process left, if anything. Without force it
	// refuses what is in use.
	Remove(ctx context.Context, p Place, force bool) error
}

// Device is a Frontend that makes a kernel block device. That outlives its process and
// holds its I/O, so the next process adopts it. The clients of a socket lose it instead.
type Device interface {
	Frontend
	// Find returns the device that can be adopted under a Place's ID, or fails with ErrNone.
	Find(id string) (path string, err error)
	// HasID reports whether the device at path was made under that ID. It asks no process.
	HasID(path, id string) bool
	// CheckTakeover fails if no other process could adopt the device.
	CheckTakeover(path string) error
	// Claim keeps the device from being mounted until the file is closed. It fails if it is in use.
	Claim(path string) (*os.File, error)
}

// ErrNone is the error of a Find that finds nothing.
var ErrNone = errors.New("there is no such device")

// errCannotLook is the error of a Find that may not ask the kernel. The devices that
// it would ask about may all be those of other programs.
var errCannotLook = errors.New("look for the device")

// Search is Find for an attachment whose record is lost. It tries every kind of device.
func Search(id string) (kind Kind, path string, err error) {
	for kind := range frontends {
		if d, ok := kind.Device(); ok {
			if path, err := d.Find(id); !errors.Is(err, ErrNone) && !errors.Is(err, errCannotLook) {
				return kind, path, err
			}
		}
	}
	return "", "", ErrNone
}

// Place is what marks an attachment's device or socket.
type Place struct {
	// ID is the same for every process that serves the attachment. Device numbers
	// are reused, so this, and not Path, says which device a dead process left.
	ID string
	// RuntimeDir is the runtime folder, which attachments lock to keep out of each other's way.
	RuntimeDir string
	// Path and Owner are what Export.Start returned, if it has run.
	Path, Owner string
}

// Config is what a front end needs to serve a disk.
type Config struct {
	Place
	Login *option.Login
	// Adopt says that the disk exists, and that its last process is gone.
	Adopt bool
	// Parcel is what the last process's Sender has left, and may be empty.
	Parcel *Parcel
	// Keep has putBack called from time to time, for a file that may be deleted.
	Keep func(putBack func() error)
	// Warn logs a message with one field.
	Warn func(message, field string, value error)
	// Lost ends the attachment, because its disk has gone away.
	Lost func(error)
}

// Export is a disk as one process serves it. Only Grow may run beside another method.
type Export interface {
	// Start returns once the disk works. owner is for the Place of a later Remove.
	Start(disk block.Disk) (path, owner string, err error)
	// Grow may wait for every pending request.
	Grow(size int64) error
	// Flush passes on what was written to the front end and has not reached the disk.
	Flush(ctx context.Context) error
	// Stop follows Reserve, whether or not Start has run, and returns when the disk has
	// no request of the front end. With leave, a Device stays and waits for a takeover.
	Stop(ctx context.Context, leave bool) error
}

// TupleCarrier is an Export whose clients can bring their own tuples, so that
// protection starts in the application.
type TupleCarrier interface {
	// CheckTuples returns why they cannot now, and how to mend that. It follows the
	// Start of a disk with PI, may run beside any method, and does not wait.
	CheckTuples() error
}

// Sized is an Export that Start may leave smaller than the disk.
type Sized interface {
	// Size follows Start, and returns the bytes that its clients have.
	Size() int64
}
