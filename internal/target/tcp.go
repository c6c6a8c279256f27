package target

import (
	"context"
	"net"

	"github.com/iserctl/iserctl/internal/target/login"
	"github.com/iserctl/iserctl/internal/target/tcplink"
)

// tcpCaller is a TCP connection that has just been accepted.
type tcpCaller struct{ *net.TCPConn }

func (t *Target) acceptTCP() (caller, error) {
	socket, err := t.tcpListener.Accept()
	if err != nil {
		return nil, err
	}
	return tcpCaller{socket.(*net.TCPConn)}, nil
}

func (s tcpCaller) Reject() { s.Close() }

func (s tcpCaller) open(c *conn) (link, error) {
	l, err := tcplink.New(s.TCPConn, maxWindow, c)
	return tcpLink{l, c}, err
}

type tcpLink struct {
	*tcplink.Link
	conn *conn
}

func (tcpLink) transport() login.Transport {
	return login.Transport{Window: maxWindow, ImmediateData: true}
}

func (l tcpLink) establish(context.Context) error {
	go func() { l.conn.Closed(l.Run()) }()
	return nil
}
