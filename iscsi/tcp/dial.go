// Package tcp is the TCP datamover (RFC 7143): PDUs and their data on one
// stream, with optional digests. It does the work of protection information in
// software, as the bytes pass.
package tcp

import (
	"context"
	"errors"
	"fmt"
	"net"

	"github.com/iserctl/iserctl/internal/wire/sock"
	"github.com/iserctl/iserctl/internal/wire/tcpwire"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/pdu"
)

var (
	// ErrUnreachable means that no TCP connection to the portal could be made.
	ErrUnreachable = errors.New("the portal is unreachable")
	// ErrNotISCSI means that the peer answered a login with something else, or
	// hung up on it, as an iSER portal does. The login returns it, not Dial.
	ErrNotISCSI = tcpwire.ErrNotISCSI
	// ErrDigestDeclined means that the target will not use a digest that the
	// Dialer requires.
	ErrDigestDeclined = errors.New("the target declined a digest")
)

// Dialer connects to an iSCSI portal over TCP. It is an iscsi.Dialer.
type Dialer struct {
	Addr string // host:port
	// HeaderDigest and DataDigest require a CRC32C: the login fails if the target
	// declines it. Otherwise the choice is left to the target.
	HeaderDigest, DataDigest bool
	// Bind, if set, is the local address or the interface by which connections leave.
	Bind string
}

// String returns the portal's address.
func (d Dialer) String() string { return d.Addr }

// At returns a Dialer for another portal.
func (d Dialer) At(addr string) iscsi.Dialer {
	d.Addr = addr
	return d
}

// Dial connects, and grants all of want.
func (d Dialer) Dial(ctx context.Context, want iscsi.Limits, up iscsi.Receiver) (iscsi.Datamover, error) {
	// The session's pings do the work of keep-alive probes.
	socket, err := sock.Dial(ctx, net.Dialer{KeepAlive: -1}, "tcp", d.Addr, d.Bind)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnreachable, err)
	}
	return d.open(socket.(*net.TCPConn), want, up)
}

const (
	// messagesPerCommand is the command, its unsolicited data and the answer to an R2T.
	messagesPerCommand = 3
	// controlPDUs is room for pings, their answers, task management and logout.
	controlPDUs = 256
)

func (d Dialer) open(socket *net.TCPConn, want iscsi.Limits, up iscsi.Receiver) (iscsi.Datamover, error) {
	c := &conn{
		up:       up,
		limits:   want,
		required: tcpwire.Digests{Header: d.HeaderDigest, Data: d.DataDigest},
		started:  make(chan struct{}),
		slots:    make([]slot, want.Depth),
	}
	var err error
	c.wire, err = tcpwire.New(socket, tcpwire.Config{
		First:    pdu.OpLoginResponse,
		MaxQueue: want.Depth*messagesPerCommand + controlPDUs,
	}, &handler{conn: c})
	if err != nil {
		return nil, err
	}
	go func() { up.Closed(c.wire.Run()) }()
	return c, nil
}
