// Package vhostscsi shows a LUN to a virtual machine as a virtio-scsi disk (virtio 1.2,
// 5.6), at target 0 and LUN 0. With the feature T10_PI, the guest's own tuples go to
// the medium and back.
//
// Commands on blocks go through the block seam (blocks.go, provision.go). Those that ask
// about the LUN, and reservations, pass through to it (pass.go), and what it answers is
// made to agree with what is accepted here (inquiry.go, capacity.go, mode.go).
// The rest is refused.
//
// # Memory
//
// The guest can change its memory at any time. So a header is copied once, and a write
// is copied once into the Disk's arena: every check and digest is then made on the bytes
// that are sent. A read goes straight to the guest, unless its memory could fault.
package vhostscsi

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/internal/frontend/vhost"
	"github.com/iserctl/iserctl/internal/frontend/vhostdisk"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/pi"
)

// Virtio's fields are little-endian, and those of SCSI big-endian.
var (
	le = binary.LittleEndian
	be = binary.BigEndian
)

// The feature bits of virtio-scsi.
const (
	featureHotplug = 1 << 1 // without it, Linux gives the event queue no buffers
	featureChange  = 1 << 2
	featureT10PI   = 1 << 3
)

// The queues of a device.
const (
	controlQueue = iota
	eventQueue
	firstRequestQueue

	maxRequestQueues = 64
)

// Disk is the part of a lun.Disk that a Device uses.
type Disk interface {
	vhostdisk.Disk
	Do(ctx context.Context, t *iscsi.Task) error
}

// Device serves a Disk to one guest at a time. Its methods may be called from any goroutine.
type Device struct {
	vhostdisk.Logout
	disk  Disk
	lanes []block.Queue
	warn  func(message string, why error)

	withoutTuples atomic.Bool   // a driver runs that cannot bring them
	grown         chan struct{} // is full while no guest has been told
	attention     atomic.Uint32 // the scsi.Code of a unit attention that is due, or 0

	warnedOfTuples atomic.Bool
}

// New returns a Device that tells warn, once each, of what a guest cannot do as it is set up.
func New(disk Disk, warn func(message string, why error)) *Device {
	return &Device{disk: disk, lanes: disk.Queues(), warn: warn, grown: make(chan struct{}, 1)}
}

// Vhost returns what a vhost.Server needs to serve d. url is where the LUN was found.
func (d *Device) Vhost(url string) vhost.Device {
	info := d.disk.Info()
	name := func(v vhostdisk.Volume) string {
		return fmt.Sprintf("%v %d %d %d", v, info.BlockSize, info.FormattedPI, info.PIType)
	}
	volume := vhostdisk.VolumeOf(d.disk, url)
	former := volume
	former.Serial = info.Serial
	return vhost.Device{
		Features:     featureHotplug | featureChange | featureT10PI,
		Queues:       firstRequestQueue + maxRequestQueues,
		Volume:       name(volume),
		FormerVolume: name(former),
		Size:         func() int64 { return d.disk.Geometry().Size },
		Connect:      d.connect,
	}
}

// Grow tells the guest that the Disk is larger. It does not wait.
func (d *Device) Grow() {
	select {
	case d.grown <- struct{}{}:
	default:
	}
}

var errNoTuples = errors.New("the guest's driver sends no tuples; give QEMU's vhost-user-scsi device t10_pi=on, " +
	"and use a guest that has DIX, such as Linux with CONFIG_BLK_DEV_INTEGRITY")

// CheckTuples fails while a driver runs that cannot bring its own tuples.
func (d *Device) CheckTuples() error {
	if d.withoutTuples.Load() {
		return errNoTuples
	}
	return nil
}

// driverStarted is called for the control queue. Firmware has no T10_PI either, but
// uses only a request queue, and is soon gone.
func (d *Device) driverStarted(features uint64) (stopped func()) {
	if features&featureT10PI != 0 {
		return func() {}
	}
	d.withoutTuples.Store(true)
	if d.disk.Geometry().PIType != pi.None && !d.warnedOfTuples.Swap(true) {
		d.warn("protection starts in iserctl, not in the guest", errNoTuples)
	}
	return func() { d.withoutTuples.Store(false) }
}
