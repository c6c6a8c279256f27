// Package control is the protocol between a command and an attachment's process.
package control

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"github.com/iserctl/iserctl/internal/attach/rundir"
	"github.com/iserctl/iserctl/internal/host/unixsock"
)

// Call sends req to the attachment's process. An error means that it did not answer.
func Call(ctx context.Context, files rundir.Files, limit time.Duration, req Request) (Reply, error) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	conn, err := unixsock.Dial(ctx, files.SocketPath())
	if err != nil {
		return Reply{}, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Now()) })()
	var r Reply
	if err = json.NewEncoder(conn).Encode(req); err == nil {
		err = receive(conn, &r)
	}
	return r, err
}

func receive(conn net.Conn, message any) error {
	return json.NewDecoder(io.LimitReader(conn, maxMessage)).Decode(message)
}

// Server answers on an attachment's control socket. The socket's mode and its
// folder keep other users out.
type Server struct {
	Listener *unixsock.Renewable
	running  sync.WaitGroup
}

// Serve calls handle for each request, on a goroutine of its own.
func Serve(files rundir.Files, handle func(Request) Reply) (*Server, error) {
	listener, err := unixsock.ListenRenewable(files.SocketPath(), unixsock.Private)
	if err != nil {
		return nil, fmt.Errorf("create the control socket: %w", err)
	}
	c := &Server{Listener: listener}
	c.running.Go(func() {
		unixsock.AcceptAll(listener, func(conn net.Conn) { c.running.Go(func() { answer(conn, handle) }) })
	})
	return c, nil
}

func answer(conn net.Conn, handle func(Request) Reply) {
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(controlTimeout))
	var req Request
	if receive(conn, &req) != nil {
		return
	}
	r := handle(req)
	_ = conn.SetDeadline(time.Now().Add(controlTimeout))
	_ = json.NewEncoder(conn).Encode(r) // the asker may have given up
}

// StopListening removes the socket. Requests under way are still answered.
func (c *Server) StopListening() error { return c.Listener.Close() }

// Wait returns when the last reply has left.
func (c *Server) Wait() { c.running.Wait() }
