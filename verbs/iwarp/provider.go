// Package iwarp is an RDMA provider that speaks iWARP on an ordinary TCP
// socket: MPA (RFC 5044, RFC 6581), DDP (RFC 5041) and RDMAP (RFC 5040). It
// needs no adapter and no privilege, and it checks keys, rights and bounds as
// an adapter does. It always uses the MPA CRC. It sends markers to a peer that
// requires them, and sizes its frames by the TCP segment unless the peer is software.
//
// A connection has two goroutines. The receiver checks and places what arrives,
// and never waits for the socket to take bytes. The writer does that waiting,
// and ends the connection. Most transmits involve no hand-over: whoever kicks
// encodes the queued work and tries one non-blocking write.
package iwarp

import (
	"context"
	"fmt"
	"net"

	"github.com/iserctl/iserctl/internal/wire/sock"
	"github.com/iserctl/iserctl/verbs"
)

// The limits of the device that this package stands for.
const (
	maxReads      = 128 // IRD and ORD; the most that siw takes
	maxSGE        = 4
	maxSendQueue  = 1 << 14
	maxRegions    = 1 << 16
	maxRegionLen  = 1 << 30
	maxMessageLen = 1 << 20
)

// Provider is the pure-Go provider. Its zero value is ready to use.
type Provider struct {
	// Bind, if set, is the local address or the interface by which Resolve's connections leave.
	Bind string
}

var _ verbs.Provider = Provider{}

// Name returns "iwarp".
func (Provider) Name() string { return "iwarp" }

// Resolve makes the TCP connection to addr, but sends nothing on it.
func (p Provider) Resolve(ctx context.Context, addr string) (verbs.Endpoint, error) {
	if _, _, err := net.SplitHostPort(addr); err != nil {
		return nil, fmt.Errorf("%w; write it as host:port", err)
	}
	tcp, err := sock.Dial(ctx, net.Dialer{}, "tcp", addr, p.Bind)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", verbs.ErrUnreachable, err)
	}
	return &endpoint{tcp: tcp.(*net.TCPConn), bind: p.Bind}, nil
}

// Listen waits for connections at addr.
func (Provider) Listen(addr string) (verbs.Listener, error) {
	var config net.ListenConfig
	config.SetMultipathTCP(false) // no RDMA device has it, and it slows plain TCP
	tcp, err := config.Listen(context.Background(), "tcp", addr)
	if err != nil {
		return nil, err
	}
	return newListener(tcp, requestTimeout), nil
}

// endpoint is a TCP connection on which we have sent nothing. Package net has
// set TCP_NODELAY.
type endpoint struct {
	tcp     *net.TCPConn
	request *mpaFrame // nil on the connecting side
	bind    string    // of the connecting side
}

func (e *endpoint) Caps() verbs.Caps {
	return verbs.Caps{
		Registration:     "fast-registration",
		RemoteInvalidate: true,
		SinkNeedsKey:     true,
		ReadInvalidate:   true,
		MaxSGE:           maxSGE,
		MaxSendQueue:     maxSendQueue,
		MaxRegionLen:     maxRegionLen,
		MaxIRD:           maxReads,
		MaxORD:           maxReads,
	}
}

func (e *endpoint) LocalAddr() net.Addr  { return e.tcp.LocalAddr() }
func (e *endpoint) RemoteAddr() net.Addr { return e.tcp.RemoteAddr() }

func (e *endpoint) Request() verbs.Params {
	if e.request == nil {
		return verbs.Params{}
	}
	return e.request.params()
}

func (e *endpoint) Open(cfg verbs.Config, h verbs.Handler) (verbs.Conn, error) {
	c, err := newConn(e, cfg, h)
	if err != nil {
		e.Reject()
		return nil, err
	}
	go c.runWriter()
	return c, nil
}

func (e *endpoint) Reject() {
	if e.request != nil {
		reply := e.request.answer(0, 0, nil)
		reply.rejected = true
		// The socket's buffer is empty, so this does not wait. If it fails, the
		// peer has gone and needs no answer.
		_, _ = e.tcp.Write(reply.encode(replyKey))
	}
	e.tcp.Close()
}

func checkConfig(cfg *verbs.Config) error {
	for _, f := range []struct {
		name               string
		value, least, most int
	}{
		{"send queue depth", cfg.SendQueue, 1, maxSendQueue},
		{"Send length", cfg.SendLen, 0, maxMessageLen},
		{"receive length", cfg.ReceiveLen, 0, maxMessageLen},
		{"number of regions", cfg.Regions, 0, maxRegions},
		{"region length", cfg.RegionLen, min(cfg.Regions, 1), maxRegionLen},
	} {
		if f.value < f.least || f.value > f.most {
			return fmt.Errorf("the %s is %d, but the iwarp provider takes %d to %d", f.name, f.value, f.least, f.most)
		}
	}
	return nil
}
