package unixsock

import (
	"errors"
	"net"
	"time"

	"github.com/iserctl/iserctl/internal/base/poll"
)

// AcceptAll passes on connections until l is closed.
func AcceptAll(l net.Listener, take func(net.Conn)) {
	for {
		conn, err := l.Accept()
		switch {
		case err == nil:
			take(conn)
		case errors.Is(err, net.ErrClosed):
			return
		default:
			time.Sleep(poll.Interval) // out of descriptors, for now
		}
	}
}
