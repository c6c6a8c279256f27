package frontend

import (
	"context"
	"errors"
	"net"
	"sync"

	"github.com/iserctl/iserctl/block"
)

// nbdSocket serves a disk on a Unix socket.
type nbdSocket struct{ socket }

func (s nbdSocket) Reserve(ctx context.Context, c Config) (Export, error) {
	l, err := s.listen(ctx, c, "--nbd-socket")
	if err != nil {
		return nil, err
	}
	return &socketExport{nbdServer: nbdServer{Config: c}, listener: l}, nil
}

type socketExport struct {
	nbdServer
	listener  socketListener
	accepting sync.WaitGroup
}

var _ Sender = (*socketExport)(nil)

func (e *socketExport) Start(disk block.Disk) (path, owner string, err error) {
	e.serve(disk)
	e.server.Adopt(e.Parcel.Clients)
	e.Parcel.Clients = nil
	e.accepting.Go(func() {
		if err := e.server.Serve(e.listener); err != nil && !errors.Is(err, net.ErrClosed) {
			e.Lost(err)
		}
	})
	return e.listener.path, "", nil
}

func (e *socketExport) HandOver(ctx context.Context, withListener bool) (p Parcel) {
	var err error
	if withListener {
		if p.Listener, err = e.listener.HandOver(); err != nil {
			e.Warn("the socket will be made anew", "reason", err)
		}
	}
	if err := e.listener.stop(); err != nil {
		e.Warn("the socket was not removed", "error", err)
	}
	e.accepting.Wait() // the last one to be accepted is now a client
	if p.Clients, err = e.server.HandOver(ctx); err != nil {
		e.Warn("NBD clients dropped, whose requests the target has not answered", "error", context.Cause(ctx))
	}
	return p
}

// Grow has nothing to do: NBD tells a client the size only when it connects.
func (*socketExport) Grow(int64) error { return nil }

// Flush has nothing to do: no cache lies between a client and the disk.
func (*socketExport) Flush(context.Context) error { return nil }

func (e *socketExport) Stop(ctx context.Context, _ bool) error {
	defer e.shutdown(ctx)
	return e.listener.stop()
}
