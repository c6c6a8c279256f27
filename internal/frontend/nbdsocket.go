package frontend

import (
	"context"

	"github.com/iserctl/iserctl/block"
)

// nbdSocket serves a disk on a Unix socket.
type nbdSocket struct{ socket }

func (s nbdSocket) Reserve(ctx context.Context, c Config) (Export, error) {
	l, err := s.listen(ctx, c, "--nbd-socket")
	if err != nil {
		return nil, err
	}
	return &socketExport{nbdServer{Config: c}, l}, nil
}

type socketExport struct {
	nbdServer
	listener socketListener
}

func (e *socketExport) Start(disk block.Disk) (path, owner string, err error) {
	e.serve(disk)
	go func() {
		if err := e.server.Serve(e.listener); err != nil {
			e.Lost(err)
		}
	}()
	return e.listener.path, "", nil
}

// Grow has nothing to do: NBD tells a client the size only when it connects.
func (*socketExport) Grow(int64) error { return nil }

// Flush has nothing to do: no cache lies between a client and the disk.
func (*socketExport) Flush(context.Context) error { return nil }

func (e *socketExport) Stop(ctx context.Context, _ bool) error {
	defer e.shutdown(ctx)
	return e.listener.stop()
}
