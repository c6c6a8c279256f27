package iwarp

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/bits"
	"net"
	"syscall"
	"time"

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
	ird, ord int // ours
}

func (c *conn) Establish(ctx context.Context, p verbs.Params) (verbs.Params, error) {
	a, err := c.handshake(ctx, p)
	if err == nil {
		err = c.launch(a)
	}
	if err != nil {
		c.lose(err)
		return a.peer, c.endError()
	}
	c.Nudge()
	return a.peer, nil
}

// handshake runs MPA. Its writes never wait: each is the socket's first.
func (c *conn) handshake(ctx context.Context, p verbs.Params) (agreement, error) {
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
		c.phase, c.spoke = establishing, true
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
	a := agreement{peer: c.request.params(), ird: p.IRD}
	a.ord = min(p.ORD, a.peer.IRD)
	for a.ird < min(a.peer.ORD, maxReads) { // RFC 6581, 9.1
		a.ird = max(2*a.ird, 1)
	}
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
	request := mpaFrame{revision: 2, enhanced: true, ird: p.IRD, ord: p.ORD, private: p.Private}
	var reply *mpaFrame
	err := during(ctx, c.tcp, func() (err error) {
		if _, err = c.tcp.Write(request.encode(requestKey)); err == nil {
			reply, err = readFrame(c.tcp, replyKey)
		}
		return err
	})
	if err != nil {
		return agreement{}, c.explainNoReply(err)
	}
	a := agreement{peer: reply.params(), ird: p.IRD}
	a.ord = min(p.ORD, a.peer.IRD)
	switch {
	case reply.rejected:
		err = verbs.ErrRejected
	case reply.markers:
		err = errors.New("the peer requires MPA markers, which the iwarp provider lacks; turn them off there")
	case reply.ord > p.IRD && reply.ord != depthUnstated:
		err = violate(termIRD, "it would issue %d RDMA Reads at once, and we offered %d", reply.ord, p.IRD)
	case reply.peerToPeer && !reply.readyWrite:
		err = violate(termNoReadyMessage, "it waits for a first message other than a Write")
	}
	return a, err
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
	c.mayTransmit = c.request == nil
	c.receiving.Go(c.rx.run)
	return nil
}
