// Package vhostblk shows a disk to a virtual machine, or to libblkio, as a virtio-blk
// device (virtio 1.2, 5.2). That carries no tuples, so the Disk makes and checks them.
//
// # Memory
//
// The guest can change its memory at any time. So a header is copied once. Data is not
// copied here: the Disk gets the guest's own list, and makes or checks every guard and
// digest on the bytes that it sends or receives. Only memory that could fault in the
// Disk's hands goes through the arena (stage.go).
package vhostblk

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"sync/atomic"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/internal/frontend/vhost"
	"github.com/iserctl/iserctl/internal/frontend/vhostdisk"
)

var le = binary.LittleEndian

const (
	maxQueues = 64
	idLen     = 20
)

// Device serves a Disk to one guest at a time. Its methods may be called from any goroutine.
type Device struct {
	vhostdisk.Logout
	disk   vhostdisk.Disk
	lanes  []block.Queue
	volume vhostdisk.Volume
	id     [idLen]byte
}

// New returns a Device for a disk that was found at url.
func New(disk vhostdisk.Disk, url string) *Device {
	volume := vhostdisk.VolumeOf(disk, url)
	return &Device{disk: disk, lanes: disk.Queues(), volume: volume, id: idOf(volume)}
}

// idOf is a hash, because few identities fit, and a part of one may be another LUN's too.
// It never changes, since guests mount by it.
func idOf(v vhostdisk.Volume) (id [idLen]byte) {
	hash := sha256.Sum256([]byte(v.String()))
	hex.Encode(id[:], hash[:idLen/2])
	return id
}

// Vhost returns what a vhost.Server needs to serve d.
func (d *Device) Vhost() vhost.Device {
	g := d.disk.Geometry()
	return vhost.Device{
		Features: featuresOf(&g),
		Queues:   maxQueues,
		Volume:   fmt.Sprint(d.volume, " ", g.BlockSize), // the guest sees nothing of PI
		Size:     func() int64 { return d.disk.Geometry().Size },
		Config:   &vhost.ConfigSpace{Read: func(size int64) []byte { return configOf(&g, size) }, WriteBackAt: writeBackAt},
		Connect:  d.connect,
	}
}

// guest is the Device on one connection.
type guest struct {
	*Device
	*vhostdisk.Client
	queues [maxQueues]atomic.Pointer[queue]
}

func (d *Device) connect() vhost.Session {
	g := &guest{Device: d}
	g.Client = vhostdisk.Join(d.disk, &d.Logout, 0, g.answerFlush) // unlike sd, virtio_blk repeats nothing
	return g
}

func (g *guest) Serve(_ context.Context, ring *vhost.Queue) {
	q := newQueue(g, ring)
	g.queues[ring.Index].Store(q)
	q.serve()
}

func (g *guest) answerFlush(tag uint64, err error) (delivered bool) {
	q := g.queues[tag>>16].Load()
	defer q.ring.Notify()
	return q.finish(&q.requests[uint16(tag)], statusOf(err), 0)
}
