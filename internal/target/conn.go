package target

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/iserctl/iserctl/internal/target/device"
	"github.com/iserctl/iserctl/internal/target/login"
	"github.com/iserctl/iserctl/internal/target/session"
	"github.com/iserctl/iserctl/iscsi/pdu"
	"github.com/iserctl/iserctl/mem"
)

// arenaSize is the buffer memory of one connection. Sharing none means that a
// stalled initiator can hold up no other. Only what is used becomes resident.
const arenaSize = 8 * device.MaxBuffer

// caller is an initiator that has reached a listener. One of Reject and open follows.
type caller interface {
	LocalAddr() net.Addr
	RemoteAddr() net.Addr
	Reject()
	// open returns a link that reports to c. If it fails, the caller is released.
	open(c *conn) (link, error)
}

// link is a transport, for the login and then for the session.
type link interface {
	session.Link
	transport() login.Transport
	// establish starts the traffic. Whatever it returns, conn.Closed will be called.
	establish(ctx context.Context) error
	SendLogin(r *login.Reply)
	// Agree passes on the outcome of the login, before the session starts.
	Agree(p login.Params)
}

// conn is the life of one connection, from its login to the end of its file I/O.
// It belongs to the goroutine in serve, but for the methods that the link calls.
type conn struct {
	*Target
	peer   net.Addr
	portal string // where it reached us
	full   error  // why its login will be refused
	link   link
	arena  *mem.Arena

	logins    chan loginPDU
	session   atomic.Pointer[session.Session] // nil during the login
	loggedOut chan struct{}                   // closed when a logout is answered
	closed    chan struct{}
	cause     error // set before closed is

	initiator string
	isid      [6]byte
	discovery bool
	claim     *portClaim
	rivals    []<-chan struct{} // see enrol
}

type loginPDU struct {
	header pdu.Header
	data   []byte
}

// serve runs a connection until nothing is left of it.
func (t *Target) serve(from caller, full error) {
	c := &conn{
		Target: t, peer: from.RemoteAddr(), portal: portalOf(from.LocalAddr()), full: full,
		logins: make(chan loginPDU, 1), loggedOut: make(chan struct{}), closed: make(chan struct{}),
	}
	var err error
	if c.arena, err = mem.NewArena(arenaSize); err != nil {
		from.Reject()
		c.logf(connections, Log.Errorf, "refused: %v", err)
		return
	}
	defer func() {
		if err := c.arena.Close(); err != nil {
			c.logf(connections, Log.Errorf, "%v", err)
		}
	}()
	if c.link, err = from.open(c); err != nil {
		c.logf(connections, Log.Errorf, "refused: %v", err)
		return
	}
	defer context.AfterFunc(t.ctx, func() { c.link.Close(errShutdown) })()
	defer t.roster.remove(c)

	if err := c.login(); err != nil {
		c.logf(connections, Log.Warnf, "login failed: %v", err)
	}
	c.awaitEnd()
	s := c.session.Load()
	if s == nil {
		return
	}
	switch loggedOut := s.Close(); {
	case c.discovery: // many initiators just hang up
	case loggedOut:
		c.logf(connections, Log.Infof, "%q logged out", c.initiator)
	case errors.Is(c.cause, errShutdown), errors.Is(c.cause, errReplaced), errors.Is(c.cause, errDismissed):
		c.logf(connections, Log.Infof, "%q lost its connection: %v", c.initiator, c.cause)
	default:
		c.logf(connections, Log.Warnf, "%q lost its connection: %v", c.initiator, c.cause)
	}
	t.ports.release(c.claim)
}

// openISCSI begins every ISID of open-iscsi.
var openISCSI = [3]byte{0x00, 0x02, 0x3d}

// awaitEnd waits until the link has closed, and closes it after a logout.
//
// open-iscsi gets time to hang up first. It reads the Logout Response in a daemon, and the
// kernel logs an error if the connection ends before that daemon has acted. Others get
// none, because they may in turn be waiting for us, as iserctl does.
func (c *conn) awaitEnd() {
	select {
	case <-c.closed:
		return
	case <-c.loggedOut:
	}
	var grace time.Duration
	if [3]byte(c.isid[:]) == openISCSI {
		grace = c.logoutGrace
	}
	defer time.AfterFunc(grace, func() { c.link.Close(nil) }).Stop()
	<-c.closed
}

// portalOf spells a local address for the other end, to which our zone means nothing.
func portalOf(local net.Addr) string {
	a, err := netip.ParseAddrPort(local.String())
	if err != nil {
		return local.String()
	}
	return netip.AddrPortFrom(a.Addr().Unmap().WithZone(""), a.Port()).String()
}

func (c *conn) logf(t topic, at level, format string, args ...any) {
	c.log.printf(t, at, "%v: "+format, append([]any{c.peer}, args...)...)
}

// login runs the login phase. After an error the link is closing.
func (c *conn) login() error {
	timeout, tooLate := c.loginTimeout, fmt.Errorf("the login took more than %v", c.loginTimeout)
	if c.full != nil {
		timeout, tooLate = c.refusalTimeout, c.full
	}
	ctx, cancel := context.WithTimeoutCause(c.ctx, timeout, tooLate)
	defer cancel()
	defer context.AfterFunc(ctx, func() { c.link.Close(context.Cause(ctx)) })()
	if err := c.link.establish(ctx); err != nil {
		return err
	}
	exchange := login.New(login.Config{
		Transport: c.link.transport(), TargetName: c.name, Portal: c.portal, CHAP: c.roster.currentSecrets(),
		Full: c.full, Exists: c.exists, Admit: c.enrol, Open: c.open,
	})
	for {
		select {
		case <-c.closed:
			return c.cause
		case req := <-c.logins:
			reply, err := exchange.Step(&req.header, req.data)
			if reply != nil {
				c.link.SendLogin(reply)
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

func (c *conn) isClosed() bool {
	select {
	case <-c.closed:
		return true
	default:
		return false
	}
}

// claimOf keeps the users of one port apart in the registry. No iSCSI name has a NUL.
func claimOf(port, user string) string { return port + "\x00" + user }

func (c *conn) exists(port, user string, tsih uint16) bool {
	return c.ports.exists(claimOf(port, user), tsih)
}

// open starts the session, once any that it replaces is out of the way.
func (c *conn) open(p login.Params) (tsih uint16) {
	if c.initiator, c.discovery = p.InitiatorName, p.Discovery; c.outlastRivals() {
		c.claim = c.ports.claim(claimOf(p.Port, p.User), c.link.Close, c.closed)
	}
	if c.claim == nil {
		return 0 // nobody gets the answer
	}
	c.isid = p.ISID
	c.link.Agree(p)
	cfg := session.Config{
		Params: p, TargetName: c.name, Portal: c.portal,
		Window: c.link.transport().Window, Link: c.link, SoleUnit: !c.changeable && c.units.Len() == 1, Arena: c.arena,
		LoggedOut: sync.OnceFunc(func() { close(c.loggedOut) }),
		Errorf:    func(format string, args ...any) { c.logf(commands, Log.Errorf, format, args...) },
	}
	how := ""
	if p.Discovery {
		how = " for discovery"
	} else {
		cfg.Nexus = c.connect(p.Port, p.User)
	}
	if p.User != "" {
		how += fmt.Sprintf(" as the CHAP user %q", p.User)
	}
	c.session.Store(session.New(cfg))
	c.logf(connections, Log.Infof, "%q logged in%s", c.initiator, how)
	return c.claim.tsih
}

// Receive takes a PDU from the link.
func (c *conn) Receive(r *session.Request) error {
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

// Moved passes on the end of a turn. Only a session starts one.
func (c *conn) Moved(slot int) { c.session.Load().Moved(slot) }

// BatchEnd follows a batch of Receive and Moved.
func (c *conn) BatchEnd() {
	if s := c.session.Load(); s != nil {
		s.Run()
	}
}

// Closed is the link's last call.
func (c *conn) Closed(cause error) {
	if s := c.session.Load(); s != nil {
		s.Stop()
	}
	c.cause = cause
	close(c.closed)
}
