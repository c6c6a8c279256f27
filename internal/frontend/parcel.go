package frontend

import (
	"context"
	"os"

	"github.com/iserctl/iserctl/nbd"
)

// Sender is an Export whose clients can keep their connections through a restart.
type Sender interface {
	// HandOver comes between Start and Stop, and returns when the disk has no request of those
	// clients. Without withListener it removes the socket's file, and the next Export makes a new one.
	HandOver(ctx context.Context, withListener bool) Parcel
}

// Parcel holds the sockets that pass from a Sender to the next, which takes them out as it uses them.
type Parcel struct {
	Listener *os.File // or nil
	Clients  []Client
}

// Client is a connection and its state.
type Client = nbd.Client

// Close disconnects the clients that are left. The Listener's file stays, and is then stale.
func (p *Parcel) Close() {
	if p.Listener != nil {
		_ = p.Listener.Close()
	}
	for _, c := range p.Clients {
		_ = c.Socket.Close()
	}
	*p = Parcel{}
}
