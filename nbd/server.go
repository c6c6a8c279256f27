package nbd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"syscall"
	"time"

	"github.com/iserctl/iserctl/block"
)

const (
	maxClients       = 64
	handshakeTimeout = 10 * time.Second
	stallTimeout     = 30 * time.Second
	socketBuffer     = 4 << 20
)

// Why a client is dropped.
var (
	errProtocol = errors.New("the client broke the NBD protocol")
	errStalled  = errors.New("the client stalled")
	errCrowded  = fmt.Errorf("%d clients are connected already, which is the limit", maxClients)
)

// Server serves one Disk to socket clients and kernel devices.
//
// It takes 64 socket clients at once, and 256 requests from each; further
// requests wait in the socket. A handshake may last 10 seconds, and an option
// may hold 64 KiB.
//
// A socket client can negotiate structured replies, which name a bad block, and the
// context base:allocation, in which a Disk without Geometry.Extents is all data.
//
// A socket client may be as slow as it likes. If it keeps another waiting for the
// Disk's memory for 0.1 to 1 second, or holds some for 30 to 60 seconds, it
// has to give that back. Its reads are then run again when it takes replies, and
// the rest of a write goes to the Disk in pieces of 256 KiB.
type Server struct {
	// OnDrop, if set before the first client, is told why the server dropped
	// one. Several goroutines may call it at once.
	OnDrop func(error)
	// OnRenew, if set before the first device, is told why a device got a new socket.
	OnRenew func(error)

	disk             block.Disk
	lender           *lender
	handshakeTimeout time.Duration
	stallTimeout     time.Duration
	plugLife         time.Duration
	handOverGrace    time.Duration
	socketBuffer     int
	awaitJoins       func() // of the clients that Adopt got

	closing context.Context // ends when Shutdown begins
	close   context.CancelFunc
	idle    chan struct{} // closed once the last connection has ended after that

	mu      sync.Mutex
	peers   map[peer]struct{}
	clients int     // the peers that are not devices
	kept    []*conn // for HandOver
}

// peer is a socket client or a Device.
type peer interface {
	stop(reason error)
	cut(reason error)
	close()
}

// NewServer returns a server whose only export, with the empty name, is disk.
func NewServer(disk block.Disk) *Server {
	s := &Server{
		disk:             disk,
		handshakeTimeout: handshakeTimeout,
		stallTimeout:     stallTimeout,
		plugLife:         plugLife,
		handOverGrace:    handOverGrace,
		socketBuffer:     socketBuffer,
		awaitJoins:       func() {},
		idle:             make(chan struct{}),
		peers:            make(map[peer]struct{}),
	}
	s.lender = newLender(disk, s.sweep)
	s.closing, s.close = context.WithCancel(context.Background())
	return s
}

// Serve serves the clients of l, which must be sockets of the operating system,
// and closes l. It returns nil as soon as Shutdown begins. There is no
// authentication: whoever can connect can use the Disk.
func (s *Server) Serve(l net.Listener) error {
	defer l.Close()
	defer context.AfterFunc(s.closing, func() { l.Close() })()
	for {
		nc, err := l.Accept()
		switch {
		case err == nil:
			if err := s.admit(nc); err != nil {
				s.report(err)
				nc.Close()
			}
		case s.closing.Err() != nil:
			return nil
		case isShortage(err):
			time.Sleep(50 * time.Millisecond)
		default:
			return fmt.Errorf("accept an NBD client: %w", err)
		}
	}
}

func isShortage(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE) ||
		errors.Is(err, syscall.ENOBUFS) || errors.Is(err, syscall.ENOMEM)
}

func (s *Server) admit(nc net.Conn) error {
	c, err := s.newClient(nc)
	if err != nil {
		return err
	}
	return s.startClient(c)
}

func (s *Server) newClient(nc net.Conn) (*conn, error) {
	c, err := s.newConn(nc)
	if err != nil {
		return nil, err
	}
	c.out = newReplier(c)
	return c, c.sock.SetBuffers(s.socketBuffer)
}

func (s *Server) startClient(c *conn) error {
	return s.start(c, func() error {
		s.awaitJoins()
		c.stop(s.serveClient(c))
		kept, err := s.keep(c)
		if !kept {
			c.leaveDisk()
		}
		return cmp.Or(err, context.Cause(c.ctx))
	})
}

func (s *Server) serveClient(c *conn) error {
	if c.leave == nil {
		if err := c.handshake(s.handshakeTimeout); err != nil {
			return err
		}
		c.leave = c.out.join()
	}
	defer c.watch(s.stallTimeout)()
	return c.transmit(c.out, func() {})
}

// start runs serve on a new goroutine, and then closes p's socket.
func (s *Server) start(p peer, serve func() error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closing.Err() != nil {
		return block.ErrShutdown
	}
	if _, isClient := p.(*conn); isClient {
		if s.clients == maxClients {
			return errCrowded
		}
		s.clients++
	}
	s.peers[p] = struct{}{}
	go func() {
		s.report(serve())
		s.finish(p)
	}()
	return nil
}

// finish frees p's place in the same step as its client sees the socket close.
func (s *Server) finish(p peer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	p.close()
	delete(s.peers, p)
	if _, isClient := p.(*conn); isClient {
		s.clients--
	}
	if len(s.peers) == 0 && s.closing.Err() != nil {
		close(s.idle)
	}
}

// report passes on the reason for a connection's end, unless it is an everyday one.
func (s *Server) report(err error) {
	if s.OnDrop != nil && !isDeparture(err) && !errors.Is(err, block.ErrShutdown) {
		s.OnDrop(err)
	}
}

// Shutdown stops taking clients and requests, answers the requests that the Disk
// has, and closes every connection. When it returns nil, every buffer is back.
//
// If ctx ends first, Shutdown cuts the connections and returns ctx's error
// without waiting for the Disk. The remaining buffers go back as the Disk
// completes their requests; call Shutdown again to wait for that.
//
// A kernel device that was not detached stays, and waits for [Server.Reattach].
// The kernel then repeats the requests that got no answer.
func (s *Server) Shutdown(ctx context.Context) error { return s.end(ctx, block.ErrShutdown) }

func (s *Server) end(ctx context.Context, reason error) error {
	s.mu.Lock()
	if len(s.peers) == 0 && s.closing.Err() == nil {
		close(s.idle)
	}
	s.close()
	for p := range s.peers {
		p.stop(reason)
	}
	s.mu.Unlock()

	select {
	case <-s.idle:
	case <-ctx.Done():
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.peers) == 0 {
		return nil
	}
	for p := range s.peers {
		p.cut(block.ErrShutdown)
	}
	return ctx.Err()
}
