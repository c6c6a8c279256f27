package target

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"sync/atomic"

	"github.com/iserctl/iserctl/internal/target/device"
	"github.com/iserctl/iserctl/internal/target/login"
	"github.com/iserctl/iserctl/internal/target/session"
	"github.com/iserctl/iserctl/iscsi/pdu"
	"github.com/iserctl/iserctl/mem"
	"github.com/iserctl/iserctl/verbs"
)

// arenaSize is the buffer memory of one connection. Sharing none means that a
// stalled initiator can hold up no other. Only what is used becomes resident.
const arenaSize = 8 * device.MaxBuffer

// conn is the life of one connection, from its login to the end of its file I/O.
// It belongs to the goroutine in serve, but for the methods that the link calls.
type conn struct {
	*Target
	peer  net.Addr
	link  *iserLink
	arena *mem.Arena

	logins  chan loginPDU
	session atomic.Pointer[session.Session] // nil during the login
	closed  chan struct{}
	cause   error // set before closed is

	initiator string
	tenure    *tenure
}

type loginPDU struct {
	header pdu.Header
	data   []byte
}

// serve runs a connection until nothing is left of it.
func (t *Target) serve(ep verbs.Endpoint) {
	c := &conn{Target: t, peer: ep.RemoteAddr(), logins: make(chan loginPDU, 1), closed: make(chan struct{})}
	var err error
	if c.arena, err = mem.NewArena(arenaSize); err != nil {
		ep.Reject()
		c.logf(connections, "refused: %v", err)
		return
	}
	defer func() {
		if err := c.arena.Close(); err != nil {
			c.logf(connections, "%v", err)
		}
	}()
	if c.link, err = openISER(ep, c.arena, c); err != nil {
		c.logf(connections, "refused: %v", err)
		return
	}
	defer context.AfterFunc(t.ctx, func() { c.link.Close(errShutdown) })()

	if err := c.login(); err != nil {
		c.logf(connections, "login failed: %v", err)
	}
	<-c.closed
	s := c.session.Load()
	if s == nil {
		return
	}
	if s.Close() {
		c.logf(connections, "%q logged out", c.initiator)
	} else {
		c.logf(connections, "%q lost its connection: %v", c.initiator, c.cause)
	}
	t.ports.release(c.tenure)
}

func (c *conn) logf(t topic, format string, args ...any) {
	c.log.printf(t, "%v: "+format, append([]any{c.peer}, args...)...)
}

// login runs the login phase. After an error the link is closing.
func (c *conn) login() error {
	ctx, cancel := context.WithTimeoutCause(c.ctx, c.loginTimeout, fmt.Errorf("the login took more than %v", c.loginTimeout))
	defer cancel()
	defer context.AfterFunc(ctx, func() { c.link.Close(context.Cause(ctx)) })()
	if err := c.link.establish(ctx); err != nil {
		return err
	}
	exchange := login.New(login.Config{
		// A signature region needs the whole of a write in its RDMA Read.
		TargetName: c.name, ImmediateData: !c.units.HasPI(), Window: c.link.window,
		Exists: c.ports.exists, Open: c.open,
	})
	for {
		select {
		case <-c.closed:
			return c.cause
		case req := <-c.logins:
			reply, err := exchange.Step(&req.header, req.data)
			if reply != nil {
				c.link.sendLogin(&reply.Header, reply.Data)
			}
			if err != nil {
				c.link.Close(nil)
				return err
			}
			if reply.Final {
				return nil
			}
		}
	}
}

// open starts the session, once any that it replaces is out of the way.
func (c *conn) open(p login.Params) (tsih uint16) {
	c.initiator, c.tenure = p.InitiatorName, c.ports.claim(p.Port, c.link.Close)
	c.link.baseCoversImmediate = p.BaseCoversImmediate
	c.session.Store(session.New(session.Config{
		Params: p, Window: c.link.window, Link: c.link, Units: c.units, Nexus: c.connect(p.Port), Arena: c.arena,
		Logf: func(format string, args ...any) { c.logf(commands, format, args...) },
	}))
	c.logf(connections, "%q logged in", c.initiator)
	return c.tenure.tsih
}

// Received implements verbs.Handler.
func (c *conn) Received(msg []byte, invalidated verbs.Key) error {
	r, err := c.link.decode(msg, invalidated)
	if err != nil {
		return err
	}
	if s := c.session.Load(); s != nil {
		s.Receive(r)
		return nil
	}
	select {
	case c.logins <- loginPDU{*r.Header, bytes.Clone(r.Data)}:
		return nil
	default:
		return errors.New("the initiator did not wait for the answer to its login")
	}
}

// Completed implements verbs.Handler. Only a session asks for completions.
func (c *conn) Completed(id uint64) { c.session.Load().Moved(int(id)) }

// BatchEnd implements verbs.Handler.
func (c *conn) BatchEnd() {
	if s := c.session.Load(); s != nil {
		s.Run()
	}
}

// Closed implements verbs.Handler.
func (c *conn) Closed(cause error) {
	if s := c.session.Load(); s != nil {
		s.Stop()
	}
	c.cause = cause
	close(c.closed)
}
