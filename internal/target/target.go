// Package target is the embedded target, for iSER and TCP. It listens, logs initiators
// in and joins each connection to a session. The packages below it do the rest:
//
//	login    the login phase
//	session  the full feature phase, on any transport
//	rdmarw   data transfers as RDMA work requests
//	tcplink  PDUs and data transfers on a TCP connection
//	device   SCSI commands
//	store    the files of a LUN
//	vfs      the file system under them, for which tests put in simdisk
package target

import (
	"cmp"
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
	"github.com/iserctl/iserctl/internal/wire/chap"
	"github.com/iserctl/iserctl/verbs"
)

const (
	// maxWindow is the CmdSN window, unless an RDMA device's send queue is too short.
	maxWindow = 128
	// DefaultMaxConnections counts both transports together.
	DefaultMaxConnections = 256
	loginTimeout          = 15 * time.Second
	// Beyond the limit, maxRefusals connections get refusalTimeout to ask for a login
	// and hear why there is none. Any further ones are just closed.
	maxRefusals    = 16
	refusalTimeout = 3 * time.Second
	// logoutGrace is how long open-iscsi has to hang up after its logout.
	logoutGrace = 5 * time.Second
	// acceptPause keeps a lack of descriptors from becoming a busy loop.
	acceptPause = 100 * time.Millisecond
)

var errShutdown = errors.New("the target is shutting down")

// Config describes a target.
type Config struct {
	// Name is the target's iSCSI name.
	Name string
	// The caller closes the LUNs, after the Target.
	LUNs []*store.LUN
	// Exports, if set, takes the place of LUNs, which count from 0 and admit everyone.
	Exports []device.Export
	// Changeable prepares for Reconfigure. It costs iSER its immediate data, which a session
	// could not give up when a LUN with PI comes. Inline writes do not depend on that.
	Changeable bool
	// MaxConnections is DefaultMaxConnections unless set.
	MaxConnections int

	Provider verbs.Provider
	// Listen is "host:port" for iSER. Port 0 picks a free port.
	Listen string
	// TCPListen, if set, is the same for iSCSI over TCP.
	TCPListen string
	// CHAP, if it has users, admits only them, on both transports and for discovery.
	CHAP chap.File
	// Log, if set, gets one printable line for each event, from one goroutine.
	// It may block: I/O does not wait for it.
	Log Log
	// Logf stands in for a Log that is not set, and gets the lines of all levels.
	Logf func(format string, args ...any)
}

// Target is a running target.
type Target struct {
	name           string
	changeable     bool
	units          *device.Server
	connect        func(port, user string) session.Nexus
	maxConnections int
	loginTimeout   time.Duration
	refusalTimeout time.Duration
	logoutGrace    time.Duration
	listenConfig   net.ListenConfig // for TCP

	listener    verbs.Listener
	tcpListener net.Listener  // may be nil
	places      chan struct{} // has an item for each connection
	refusals    chan struct{} // and for each that is being refused
	log         *logger
	roster      roster
	ports       registry
	ctx         context.Context // ends at Close
	wg          sync.WaitGroup
	close       func() error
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
	if err := checkSecrets(cfg.CHAP); err != nil {
		return nil, err
	}
	units, err := device.New(cfg.LUNs)
	if err == nil && cfg.Exports != nil {
		_, err = units.Set(cfg.Exports)
	}
	if err != nil {
		return nil, err
	}
	return &Target{
		name: cfg.Name, changeable: cfg.Changeable, units: units, maxConnections: cmp.Or(cfg.MaxConnections, DefaultMaxConnections),
		loginTimeout: loginTimeout, refusalTimeout: refusalTimeout, logoutGrace: logoutGrace,
		roster:  roster{secrets: cfg.CHAP, members: make(map[*conn]member)},
		connect: func(port, user string) session.Nexus { return units.Connect(port, user) },
	}, nil
}

// checkSecrets refuses what chap.ReadFile would, for secrets that came another way.
func checkSecrets(f chap.File) error {
	if f.Target.IsSet() && len(f.Users) == 0 {
		return errors.New("mutual CHAP needs a user and a secret for the initiator too")
	}
	for _, user := range f.Users {
		if user.SameSecret(f.Target) {
			return chap.ErrSameSecret
		}
		if err := user.Check(); err != nil {
			return err
		}
	}
	return f.Target.Check()
}

func (t *Target) start(cfg Config) (err error) {
	if t.listener, err = cfg.Provider.Listen(cfg.Listen); err != nil {
		return err
	}
	if cfg.TCPListen != "" {
		if t.tcpListener, err = t.listenConfig.Listen(context.Background(), "tcp", cfg.TCPListen); err != nil {
			t.listener.Close()
			return err
		}
	}
	ctx, cancel := context.WithCancelCause(context.Background())
	t.ctx, t.log, t.places = ctx, newLogger(cfg.log()), make(chan struct{}, t.maxConnections)
	t.refusals = make(chan struct{}, maxRefusals)
	t.close = sync.OnceValue(func() error {
		cancel(errShutdown)
		err := t.listener.Close()
		if t.tcpListener != nil {
			err = errors.Join(err, t.tcpListener.Close())
		}
		t.wg.Wait()
		t.log.close()
		return err
	})
	t.wg.Go(func() { t.accept(t.acceptISER) })
	if t.tcpListener != nil {
		t.wg.Go(func() { t.accept(t.acceptTCP) })
	}
	return nil
}

// Addr returns the address that the target listens on for iSER.
func (t *Target) Addr() net.Addr { return t.listener.Addr() }

// TCPAddr returns the address that it listens on for TCP, or nil.
func (t *Target) TCPAddr() net.Addr {
	if t.tcpListener == nil {
		return nil
	}
	return t.tcpListener.Addr()
}

// Close drops every connection and waits for the file I/O under way. It may be repeated.
func (t *Target) Close() error { return t.close() }

func (t *Target) accept(next func() (caller, error)) {
	for {
		from, err := next()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			t.log.printf(connections, Log.Errorf, "accept a connection: %v", err)
			select {
			case <-t.ctx.Done():
				return
			case <-time.After(acceptPause):
				continue
			}
		}
		if !t.seat(from, t.places, nil) {
			full := fmt.Errorf("%d connections are open already, which is the limit; raise --max-connections or max_connections", t.maxConnections)
			if !t.seat(from, t.refusals, full) {
				t.log.printf(connections, Log.Warnf, "%v: refused: %v", from.RemoteAddr(), full)
				from.Reject()
			}
		}
	}
}

// seat serves a caller if there is room in places.
func (t *Target) seat(from caller, places chan struct{}, full error) bool {
	select {
	case places <- struct{}{}:
		t.wg.Go(func() {
			t.serve(from, full)
			<-places
		})
		return true
	default:
		return false
	}
}
