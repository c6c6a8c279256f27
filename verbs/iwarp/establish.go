package iwarp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/bits"
	"net"
	"syscall"
	"time"

	"github.com/iserctl/iserctl/internal/wire/sock"
	"github.com/iserctl/iserctl/verbs"
)

// longAgo is a deadline that interrupts a wait at once.
var longAgo = time.Unix(1, 0)

// during runs f, whose reads of tcp end when ctx does. It then returns ctx's
// error, and tcp is of no further use.
func during(ctx context.Context, tcp net.Conn, f func() error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	stop := context.AfterFunc(ctx, func() { _ = tcp.SetReadDeadline(longAgo) })
	err := f()
	if !stop() {
		return ctx.Err()
	}
	return err
}

// agreement is the outcome of the MPA exchange.
type agreement struct {
	peer     verbs.Params
	ird, ord int   // ours
	first    ready // the ready message, if one is due
}

func (c *conn) Establish(ctx context.Context, p verbs.Params) (verbs.Params, error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	a, err := c.handshake(ctx, stop, p)
	if err == nil {
		err = c.launch(a)
	}
	if err != nil {
		c.lose(err)
		return a.peer, c.endError()
	}
	c.Kick()
	return a.peer, nil
}

// handshake runs MPA. Its writes never wait: each is the socket's first.
func (c *conn) handshake(ctx context.Context, stop context.CancelFunc, p verbs.Params) (agreement, error) {
	if len(p.Private) > maxPrivateLen {
		return agreement{}, fmt.Errorf("%d bytes of private data are more than the %d that MPA carries", len(p.Private), maxPrivateLen)
	}
	// siw rounds its read queues up to a power of two, so it could overrun any
	// other IRD.
	p.IRD = 1 << bits.Len(uint(min(max(p.IRD, 0), maxReads))) >> 1
	p.ORD = min(max(p.ORD, 0), maxReads)

	c.mu.Lock()
	fresh := c.phase == opened
	if fresh {
		c.phase, c.spoke, c.stopHandshake = establishing, true, stop
	}
	c.mu.Unlock()
	switch {
	case !fresh:
		return agreement{}, errors.New("the connection was established before")
	case c.request != nil:
		return c.accept(ctx, p)
	}
	return c.connect(ctx, p)
}

func (c *conn) accept(ctx context.Context, p verbs.Params) (agreement, error) {
	a := agreement{peer: c.request.params(), ird: p.IRD, first: c.request.readyAnswer()}
	a.ord = min(p.ORD, a.peer.IRD)
	for a.ird < min(a.peer.ORD, maxReads) || a.ird == 0 && a.first == readyRead { // RFC 6581, 9.1
		a.ird = max(2*a.ird, 1)
	}
	c.frameFor(c.request)
	err := ctx.Err()
	if err == nil {
		_, err = c.tcp.Write(c.request.answer(a.ird, a.ord, p.Private).encode(replyKey))
	}
	if err != nil {
		return a, fmt.Errorf("send the MPA reply: %w", err)
	}
	return a, nil
}

func (c *conn) connect(ctx context.Context, p verbs.Params) (agreement, error) {
	request, reply, err := c.negotiate(ctx, p)
	if err != nil {
		return agreement{}, c.explainNoReply(err)
	}
	c.frameFor(reply)
	a := agreement{peer: reply.params(), ird: p.IRD, first: reply.ready.choose()}
	a.ord = min(p.ORD, a.peer.IRD)
	if request.revision == 1 {
		a.first = readyRead // revision 1 cannot say so, but cxgb4 and irdma take it for granted
	}
	switch {
	case reply.rejected:
		err = verbs.ErrRejected
	case reply.ord > p.IRD && reply.ord != depthUnstated:
		err = violate(termIRD, "it would issue %d RDMA Reads at once, and we offered %d", reply.ord, p.IRD)
	case reply.peerToPeer && a.first == 0:
		err = violate(termNoReadyMessage, "it waits for a ready message, but names none")
	}
	return a, err
}

// negotiate sends Requests until one gets a Reply. An adapter resets the connection
// if it cannot take a Request's form, and the next form then goes on a new one.
func (c *conn) negotiate(ctx context.Context, p verbs.Params) (request, reply *mpaFrame, err error) {
	long := !onLoopback(c.tcp, c.sock) // or else it goes without saying
	for i, form := range []mpaFrame{
		// iSER's initiator speaks first, so the client-server model serves.
		{revision: 2, enhanced: true, longFPDUs: long, ird: p.IRD, ord: p.ORD},
		// irdma has only the other. Of Write and Read, cxgb4 would answer one and wait for the other.
		{revision: 2, enhanced: true, longFPDUs: long, ird: p.IRD, ord: max(p.ORD, 1), peerToPeer: true, ready: readyRead},
		// RFC 6581, 10. Not sooner, because Linux's target on siw would then issue no Reads.
		{revision: 1},
	} {
		if i > 0 && (!errors.Is(err, syscall.ECONNRESET) || c.redial(ctx) != nil) {
			break
		}
		request, form.private = &form, p.Private
		err = during(ctx, c.tcp, func() (err error) {
			if _, err = c.tcp.Write(request.encode(requestKey)); err == nil {
				reply, err = readFrame(c.tcp, replyKey)
			}
			return err
		})
	}
	return request, reply, err
}

// redial replaces the socket with a new one to the same peer, unless the link has ended meanwhile.
func (c *conn) redial(ctx context.Context) error {
	dialed, err := sock.Dial(ctx, net.Dialer{}, "tcp", c.tcp.RemoteAddr().String(), c.bind)
	if err != nil {
		return err
	}
	spare := dialed.(*net.TCPConn)
	defer func() { spare.Close() }()
	raw, err := spare.SyscallConn()
	if err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.phase != establishing {
		return net.ErrClosed
	}
	c.tcp, spare = spare, c.tcp
	c.raw, c.sock = raw, sock.Wrap(raw, c.tcp.RemoteAddr())
	return nil
}

func (c *conn) explainNoReply(err error) error {
	switch peer := c.tcp.RemoteAddr(); {
	case errors.Is(err, errBadFrame):
		return fmt.Errorf("%w: %v answered with a %w", verbs.ErrNotRDMA, peer, err)
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF),
		errors.Is(err, syscall.ECONNRESET), errors.Is(err, syscall.EPIPE):
		return fmt.Errorf("%w: %v closed the connection without an MPA reply", verbs.ErrNotRDMA, peer)
	default:
		return fmt.Errorf("no MPA reply came from %v: %w", peer, err)
	}
}

// launch opens the connection for FPDUs, unless it has ended meanwhile.
func (c *conn) launch(a agreement) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.phase != establishing {
		return net.ErrClosed
	}
	c.phase, c.ird, c.ord = running, a.ird, a.ord
	if c.mayTransmit = c.request == nil; c.mayTransmit {
		c.empty, c.dirty = cmp.Or(a.first, readyWrite), true // siw may need the Write, as after a Nudge
	} else {
		c.rx.readyBySend = a.first == readySend
	}
	c.receiving.Go(c.rx.run)
	return nil
}
