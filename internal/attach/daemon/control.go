package daemon

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"github.com/iserctl/iserctl/internal/attach/reservation"
	"github.com/iserctl/iserctl/internal/base/exit"
	"github.com/iserctl/iserctl/internal/base/poll"
	"github.com/iserctl/iserctl/internal/host/unixsock"
)

// The control protocol is one JSON request and one JSON reply on each
// connection. A process outlives upgrades of the binary, so fields and
// operations may be added but never change their meaning.
const (
	opStatus       = "status"
	opLogout       = "logout"
	opRescan       = "rescan"
	opReservations = "reservations"
	opRestart      = "restart"
	opReserve      = "reserve"

	maxMessage = 1 << 20
	// controlTimeout bounds the server's wait for a request, or for room for a reply.
	controlTimeout = 2 * time.Second
)

type request struct {
	Op      string             `json:"op"`
	Force   bool               `json:"force,omitempty"`
	Change  reservation.Change `json:"change,omitzero"`
	Program string             `json:"program,omitzero"`
	Timing  bool               `json:"timing,omitzero"` // a status is to have it
}

type reply struct {
	Record       record            `json:"record,omitzero"`
	Stats        Stats             `json:"stats,omitzero"`
	Timing       Timing            `json:"timing,omitzero"`
	Growth       Growth            `json:"growth,omitzero"`
	Reservations reservation.State `json:"reservations,omitzero"`
	Failure      failure           `json:"failure,omitzero"`
}

// failure is an error on its way to another process.
type failure struct {
	Message string    `json:"message"`
	Code    exit.Code `json:"code"`
}

func failureOf(err error) failure {
	if err == nil {
		return failure{}
	}
	return failure{err.Error(), exit.CodeOf(err)}
}

func (f failure) err() error {
	if f.Code == exit.OK {
		return nil
	}
	return exit.With(f.Code, errors.New(f.Message))
}

// call sends req to the slot's process. An error means that it did not answer.
func (s slot) call(ctx context.Context, limit time.Duration, req request) (reply, error) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	conn, err := unixsock.Dial(ctx, s.socketPath())
	if err != nil {
		return reply{}, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })()
	var r reply
	if err = json.NewEncoder(conn).Encode(req); err == nil {
		err = receive(conn, &r)
	}
	return r, err
}

func receive(conn net.Conn, message any) error {
	return json.NewDecoder(io.LimitReader(conn, maxMessage)).Decode(message)
}

// controlServer answers on a slot's control socket. The socket's mode and its
// folder keep other users out.
type controlServer struct {
	listener *unixsock.Renewable
	running  sync.WaitGroup
}

// serveControl calls handle for each request, on a goroutine of its own.
func serveControl(s slot, handle func(request) reply) (*controlServer, error) {
	listener, err := unixsock.ListenRenewable(s.socketPath())
	if err != nil {
		return nil, fmt.Errorf("create the control socket: %w", err)
	}
	c := &controlServer{listener: listener}
	c.running.Go(func() {
		acceptAll(listener, func(conn net.Conn) { c.running.Go(func() { answer(conn, handle) }) })
	})
	return c, nil
}

// acceptAll passes on connections until l is closed.
func acceptAll(l net.Listener, take func(net.Conn)) {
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

func answer(conn net.Conn, handle func(request) reply) {
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(controlTimeout))
	var req request
	if receive(conn, &req) != nil {
		return
	}
	r := handle(req)
	_ = conn.SetDeadline(time.Now().Add(controlTimeout))
	_ = json.NewEncoder(conn).Encode(r) // the asker may have given up
}

// stopListening removes the socket. Requests under way are still answered.
func (c *controlServer) stopListening() error { return c.listener.Close() }

// wait returns when the last reply has left.
func (c *controlServer) wait() { c.running.Wait() }
