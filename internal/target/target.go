// Package target is the embedded iSER target. It listens, logs initiators in and
// joins each connection to a session. The packages below it do the rest:
//
//	login    the login phase
//	session  the full feature phase, on any transport
//	rdmarw   data transfers as RDMA work requests
//	device   SCSI commands
//	store    the files of a LUN
package target

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/iserctl/iserctl/internal/target/device"
	"github.com/iserctl/iserctl/internal/target/login"
	"github.com/iserctl/iserctl/internal/target/session"
	"github.com/iserctl/iserctl/internal/target/store"
	"github.com/iserctl/iserctl/verbs"
)

const (
	maxConnections = 256
	loginTimeout   = 15 * time.Second
	// acceptPause keeps a lack of descriptors from becoming a busy loop.
	acceptPause = 100 * time.Millisecond
)

var errShutdown = errors.New("the target is shutting down")

// Config describes a target.
type Config struct {
	// Name is the target's iSCSI name.
	Name string
	// LUNs are numbered from 0. The caller closes them, after the Target.
	LUNs     []*store.LUN
	Provider verbs.Provider
	// Listen is "host:port". Port 0 picks a free port.
	Listen string
	// Logf, if set, gets one printable line for each event, from one goroutine.
	// It may block: I/O does not wait for it.
	Logf func(format string, args ...any)
}

// Target is a running target.
type Target struct {
	name           string
	units          *device.Server
	connect        func(port string) session.Nexus
	maxConnections int
	loginTimeout   time.Duration

	listener verbs.Listener
	log      *logger
	ports    registry
	ctx      context.Context // ends at Close
	wg       sync.WaitGroup
	close    func() error
}

// Start listens, and serves until Close.
func Start(cfg Config) (*Target, error) {
	t, err := newTarget(cfg)
	if err != nil {
		return nil, err
	}
	if err := t.start(cfg); err != nil {
		return nil, err
	}
	return t, nil
}

func newTarget(cfg Config) (*Target, error) {
	if cfg.Name == "" || len(cfg.Name) > login.MaxNameLen {
		return nil, fmt.Errorf("the target's name has %d bytes; give it 1 to %d", len(cfg.Name), login.MaxNameLen)
	}
	units, err := device.New(cfg.LUNs)
	if err != nil {
		return nil, err
	}
	return &Target{
		name: cfg.Name, units: units, maxConnections: maxConnections, loginTimeout: loginTimeout,
		connect: func(port string) session.Nexus { return units.Connect(port) },
	}, nil
}

func (t *Target) start(cfg Config) (err error) {
	if t.listener, err = cfg.Provider.Listen(cfg.Listen); err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(context.Background())
	t.ctx, t.log = ctx, newLogger(cfg.Logf)
	t.close = sync.OnceValue(func() error {
		cancel(errShutdown)
		err := t.listener.Close()
		t.wg.Wait()
		t.log.close()
		return err
	})
	t.wg.Go(t.accept)
	return nil
}

// Addr returns the address that the target listens on.
func (t *Target) Addr() net.Addr { return t.listener.Addr() }

// Close drops every connection and waits for the file I/O under way. It may be repeated.
func (t *Target) Close() error { return t.close() }

func (t *Target) accept() {
	places := make(chan struct{}, t.maxConnections)
	for {
		ep, err := t.listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			t.log.printf(connections, "accept a connection: %v", err)
			select {
			case <-t.ctx.Done():
				return
			case <-time.After(acceptPause):
				continue
			}
		}
		select {
		case places <- struct{}{}:
			t.wg.Go(func() {
				t.serve(ep)
				<-places
			})
		default:
			t.log.printf(connections, "%v: refused: %d connections are open already", ep.RemoteAddr(), t.maxConnections)
			ep.Reject()
		}
	}
}
