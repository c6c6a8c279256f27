package frontend

import (
	"context"
	"time"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/nbd"
)

// clientTimeout is how long clients have to take their last replies. One that does
// not must not use up the time for the flush.
const clientTimeout = 5 * time.Second

// nbdServer is what the two NBD front ends share.
type nbdServer struct {
	Config
	server *nbd.Server // nil before Start
}

func (s *nbdServer) serve(disk block.Disk) {
	s.server = nbd.NewServer(disk)
	s.server.OnDrop = func(err error) { s.Warn("NBD client dropped", "error", err) }
	s.server.OnRenew = func(why error) { s.Warn("the device has a new socket", "reason", why) }
}

func (s *nbdServer) shutdown(ctx context.Context) {
	if s.server != nil {
		ctx, cancel := context.WithTimeout(ctx, clientTimeout)
		defer cancel()
		_ = s.server.Shutdown(ctx)
	}
}
