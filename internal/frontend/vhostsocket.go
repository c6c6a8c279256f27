package frontend

import (
	"context"
	"errors"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/internal/frontend/vhost"
	"github.com/iserctl/iserctl/internal/frontend/vhostblk"
	"github.com/iserctl/iserctl/internal/frontend/vhostdisk"
	"github.com/iserctl/iserctl/internal/frontend/vhostscsi"
)

// vhostSCSI serves a virtio-scsi disk to a virtual machine, on a vhost-user socket.
type vhostSCSI struct{ socket }

func (s vhostSCSI) Reserve(ctx context.Context, c Config) (Export, error) {
	l, err := s.listen(ctx, c, "--vhost-scsi")
	if err != nil {
		return nil, err
	}
	return &vhostSCSIExport{vhostExport: vhostExport{Config: c, listener: l}}, nil
}

type vhostSCSIExport struct {
	vhostExport
	device *vhostscsi.Device // nil before Start
}

var _ TupleCarrier = (*vhostSCSIExport)(nil)

func (e *vhostSCSIExport) Start(disk block.Disk) (path, owner string, err error) {
	unit, ok := disk.(vhostscsi.Disk)
	if !ok {
		return "", "", errors.New("vhost-scsi needs a disk that takes SCSI commands")
	}
	e.device = vhostscsi.New(unit, func(message string, why error) { e.Warn(message, "reason", why) })
	return e.serve(disk, e.device.Vhost(e.Login.URL.String()), &e.device.Logout), "", nil
}

func (e *vhostSCSIExport) CheckTuples() error { return e.device.CheckTuples() }

func (e *vhostSCSIExport) Grow(int64) error {
	e.device.Grow()
	return nil
}

// vhostBlk serves a virtio-blk disk in the same way.
type vhostBlk struct{ socket }

func (s vhostBlk) Reserve(ctx context.Context, c Config) (Export, error) {
	l, err := s.listen(ctx, c, "--vhost-blk")
	if err != nil {
		return nil, err
	}
	return &vhostBlkExport{vhostExport{Config: c, listener: l}}, nil
}

type vhostBlkExport struct{ vhostExport }

func (e *vhostBlkExport) Start(disk block.Disk) (path, owner string, err error) {
	unit, ok := disk.(vhostdisk.Disk)
	if !ok {
		return "", "", errors.New("vhost-blk needs a disk that has queues and an identity")
	}
	device := vhostblk.New(unit, e.Login.URL.String())
	return e.serve(disk, device.Vhost(), &device.Logout), "", nil
}

func (e *vhostBlkExport) Grow(int64) error {
	e.server.Resized()
	return nil
}

// vhostExport is what the two share.
type vhostExport struct {
	Config
	listener socketListener
	// These are nil before Start.
	server *vhost.Server
	logout *vhostdisk.Logout
}

func (e *vhostExport) serve(disk block.Disk, d vhost.Device, logout *vhostdisk.Logout) (path string) {
	if disk, ok := disk.(block.AnnounceDisk); ok {
		d.Announce = func(region []byte) func() { return disk.Announce(region, e.Login.PinGuest) }
	}
	e.server, e.logout = vhost.NewServer(d, func(err error) { e.Warn("virtual machine dropped", "error", err) }), logout
	go e.server.Serve(e.listener)
	return e.listener.path
}

// Flush cannot reach the guest's own cache.
func (*vhostExport) Flush(context.Context) error { return nil }

// Stop fails none of the guest's commands. Those that it has not answered wait in the
// guest's memory for the next process on this socket.
func (e *vhostExport) Stop(ctx context.Context, leave bool) error {
	err := e.listener.stop()
	if e.server == nil {
		return err
	}
	if leave {
		e.server.Shutdown(ctx)
		return err
	}
	if e.server.InUse() {
		e.Warn("a virtual machine loses its disk", "effect", errGuestWaits)
	}
	lost := e.logout.PrepareLogout()
	e.server.Shutdown(ctx)
	return errors.Join(err, lost())
}

var errGuestWaits = errors.New("its I/O waits until QEMU connects to a new login on this socket")
