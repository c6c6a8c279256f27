package frontend

import (
	"context"
	"errors"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/internal/frontend/vhost"
	"github.com/iserctl/iserctl/internal/frontend/vhostscsi"
)

// vhostSCSI serves a disk to a virtual machine, on a vhost-user socket.
type vhostSCSI struct{ socket }

func (s vhostSCSI) Reserve(ctx context.Context, c Config) (Export, error) {
	l, err := s.listen(ctx, c, "--vhost-scsi")
	if err != nil {
		return nil, err
	}
	return &vhostExport{Config: c, listener: l}, nil
}

type vhostExport struct {
	Config
	listener socketListener
	// These are nil before Start.
	device *vhostscsi.Device
	server *vhost.Server
}

var _ TupleCarrier = (*vhostExport)(nil)

func (e *vhostExport) Start(disk block.Disk) (path, owner string, err error) {
	unit, ok := disk.(vhostscsi.Disk)
	if !ok {
		return "", "", errors.New("vhost-scsi needs a disk that takes SCSI commands")
	}
	e.device = vhostscsi.New(unit, func(message string, why error) { e.Warn(message, "reason", why) })
	e.server = vhost.NewServer(e.device.Vhost(e.Login.URL.String()), func(err error) { e.Warn("virtual machine dropped", "error", err) })
	go e.server.Serve(e.listener)
	return e.listener.path, "", nil
}

func (e *vhostExport) CheckTuples() error { return e.device.CheckTuples() }

func (e *vhostExport) Grow(int64) error {
	e.device.Grow()
	return nil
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
	lost := e.device.PrepareLogout()
	e.server.Shutdown(ctx)
	return errors.Join(err, lost())
}

var errGuestWaits = errors.New("its I/O waits until QEMU connects to a new login on this socket")
