package vhost

import (
	"context"
	"errors"
	"net"
	"sync"
	"time"

	"github.com/iserctl/iserctl/internal/host/unixsock"
)

// Device is what a Server offers.
type Device struct {
	Features uint64 // the feature bits of this kind of device
	Queues   int    // the most that a front end may use
	// Volume names the storage. A guest that ran on another, or on a larger one, is not let back in.
	Volume string
	// FormerVolume, if set, is what earlier versions called the same storage.
	FormerVolume string
	Size         func() int64
	// Config is nil if the front end answers for the configuration.
	Config *ConfigSpace
	// Announce, if set, is told of each region of the guest's memory that cannot fault. withdraw
	// is called when no chain is open, before the region is unmapped.
	Announce func(region []byte) (withdraw func())
	// Connect is called for each front end, after the last one's Session has closed.
	Connect func() Session
}

// Session is a device as one front end uses it.
type Session interface {
	// Serve takes the chains of a queue until ctx ends. It need not wait for their completion.
	Serve(ctx context.Context, q *Queue)
	// Close is the last call, and follows the completion of every chain. If it reports lost
	// writes, the guest keeps word of them for its next Session, in any process.
	Close() (lostWrites bool)
}

const quietTime = time.Minute

var errBusy = errors.New("another virtual machine has this socket; give each one an attachment of its own")

// Server serves a Device to one front end at a time.
type Server struct {
	device  Device
	dropped func(error)
	turn    chan struct{} // is full while a connection has a Session
	running sync.WaitGroup

	mu         sync.Mutex
	latest     *conn
	closed     bool
	reported   string
	reportedAt time.Time
}

// NewServer returns a Server that tells dropped why a front end was dropped or turned
// away. A front end may try again without end, so one reason is told once a minute.
func NewServer(d Device, dropped func(error)) *Server {
	return &Server{device: d, dropped: dropped, turn: make(chan struct{}, 1)}
}

// Serve takes the connections of a Unix socket until l is closed.
func (s *Server) Serve(l net.Listener) {
	unixsock.AcceptAll(l, func(socket net.Conn) {
		if err := s.admit(socket.(*net.UnixConn)); err != nil {
			s.report(err)
			socket.Close()
		}
	})
}

func (s *Server) admit(socket *net.UnixConn) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed || hasHungUp(socket) { // such as a look at whether the socket is stale
		return errHungUp
	}
	if old := s.latest; old != nil {
		if old.isAlive() {
			return errBusy
		}
		old.lose(errHungUp)
	}
	c := newConn(&s.device, socket)
	s.latest = c
	s.running.Go(func() {
		// While the socket is open, the front end does not let the guest reuse its memory.
		defer socket.Close()
		select {
		case s.turn <- struct{}{}:
			s.report(c.run())
			<-s.turn
		case <-c.ctx.Done():
		}
	})
	return nil
}

func (s *Server) report(err error) {
	if errors.Is(err, errHungUp) || errors.Is(err, errShutdown) {
		return
	}
	s.mu.Lock()
	repeat := s.reported == err.Error() && time.Since(s.reportedAt) < quietTime
	if !repeat {
		s.reported, s.reportedAt = err.Error(), time.Now()
	}
	s.mu.Unlock()
	if !repeat {
		s.dropped(err)
	}
}

// InUse reports whether a front end is connected.
func (s *Server) InUse() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.latest != nil && s.latest.isAlive()
}

// Resized tells the front end of a Device with a Config that Size has changed. It does not wait.
func (s *Server) Resized() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.latest != nil {
		s.latest.announceSize()
	}
}

// Shutdown takes no more chains, waits for those that the device has, and hangs up.
// If ctx ends first it returns, and the guest hears no more of them. They are then
// left for the next process, and the rest is done when the device gives them back.
func (s *Server) Shutdown(ctx context.Context) {
	s.mu.Lock()
	s.closed = true
	c := s.latest
	s.mu.Unlock()
	if c == nil {
		return
	}
	c.interrupt()
	done := make(chan struct{})
	go func() {
		s.running.Wait()
		close(done)
	}()
	select {
	case <-done:
	case <-ctx.Done():
		c.lose(errShutdown)
	}
}
