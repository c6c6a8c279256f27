package nbd

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/internal/wire/sock"
)

// errFinished ends a connection in good order.
var errFinished = errors.New("the connection was ended on request")

// longAgo is a deadline that ends a wait at once.
var longAgo = time.Unix(1, 0)

// isDeparture reports whether err only says that the client has left. Many
// leave without a word.
func isDeparture(err error) bool {
	return errors.Is(err, errFinished) || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) ||
		errors.Is(err, syscall.EPIPE) || errors.Is(err, syscall.ECONNRESET)
}

// conn is the life of one socket, a client's or the kernel's.
type conn struct {
	nc          net.Conn
	sock        *sock.Conn
	disk        block.Disk
	kernel      bool
	largeBuffer bool // as in socketPair
	terms       terms

	ctx    context.Context // ends, with the reason, when no more requests are taken
	cancel context.CancelCauseFunc

	open  context.Context // ends when no more replies are sent
	sever context.CancelFunc

	lender  *lender
	waiting atomic.Int64 // calls of borrow

	// A socket client's, to see whether it is slow.
	out              *replier
	receiving        transfer
	swept, sweptBusy sample // under the Server's lock

	leave func() // from a SharedDisk; nil until the client has joined

	// A socket client's, from the last Server or for the next. See handover.go.
	input    []byte      // it comes before what is in the socket
	refusal  status      // of the first write in input
	owed     []remainder // it goes before any other reply
	diverted atomic.Bool // replies no longer go to the socket
	flushed  bool        // the Server that hands it over has flushed in its name
	kept     *os.File    // a copy of the socket, which outlives close
}

func (s *Server) newConn(nc net.Conn) (*conn, error) {
	sc, err := sock.New(nc)
	if err != nil {
		return nil, err
	}
	c := &conn{nc: nc, sock: sc, disk: s.disk, lender: s.lender}
	c.open, c.sever = context.WithCancel(context.Background())
	c.ctx, c.cancel = context.WithCancelCause(context.Background())
	return c, nil
}

// stop takes no more requests. Those that the Disk has are still answered. Any
// goroutine may call it, and the first reason is kept.
func (c *conn) stop(reason error) {
	c.cancel(reason)
	_ = c.nc.SetReadDeadline(longAgo) // fails only once closed
}

// cut is stop without the answers: from now on each one fails at once.
func (c *conn) cut(reason error) {
	c.stop(reason)
	c.sever()
	c.sock.Cut()
}

func (c *conn) close() { c.nc.Close() }

func (c *conn) handshake(limit time.Duration) error {
	late := time.AfterFunc(limit, func() {
		c.cut(fmt.Errorf("%w: its handshake took more than %v", errStalled, limit))
	})
	defer late.Stop()
	// No request is pending yet, so a stop need not wait for a blocked write.
	defer context.AfterFunc(c.ctx, func() { _ = c.nc.SetWriteDeadline(longAgo) })()
	err := c.sendOwed()
	for err == nil && c.terms.stage != transmitting {
		err = c.haggle()
	}
	if err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
		c.sever() // there is nothing to hand over
	}
	return err
}

// haggle answers one message. What a stop interrupts stays in c.input or c.owed.
func (c *conn) haggle() error {
	var fresh bytes.Buffer
	early := bytes.NewBuffer(c.input)
	answer, err := negotiate(io.MultiReader(early, io.TeeReader(c.nc, &fresh)), c.disk, &c.terms)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		c.input = append(c.input, fresh.Bytes()...)
		return err
	}
	if c.input = early.Bytes(); len(answer) > 0 {
		c.owed = append(c.owed, remainder{Bytes: answer})
	}
	return cmp.Or(err, c.sendOwed())
}

// sendOwed is for a handshake, whose answers have nothing from the Disk.
func (c *conn) sendOwed() error {
	for ; len(c.owed) > 0; c.owed = c.owed[1:] {
		first := &c.owed[0]
		if n, err := c.nc.Write(first.Bytes); err != nil {
			first.Bytes = first.Bytes[n:]
			return err
		}
	}
	return nil
}

// transmit serves requests until the connection stops, and then calls stopped.
// It returns the reason once every buffer is back with the Disk.
func (c *conn) transmit(out *replier, stopped func()) error {
	out.conn, out.wake = c, make(chan struct{}, 1)
	var writer sync.WaitGroup
	out.inherit()
	writer.Go(out.write)

	in := newReceiver(c, out)
	err := c.receive(in)
	if c.handingOver() {
		input, refusal := in.unfinished()
		c.input, c.refusal = append(input, c.input...), refusal
	}
	in.abandon()
	c.cancel(err)
	stopped()

	out.drain()
	writer.Wait()
	return context.Cause(c.ctx)
}

// receive tells the two uses of the read deadline apart: to stop, and to shed.
func (c *conn) receive(in *receiver) error {
	if err := in.replay(); err != nil {
		return err
	}
	for {
		err := c.sock.Receive(in)
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return err
		}
		if _ = c.nc.SetReadDeadline(time.Time{}); c.ctx.Err() != nil { // in that order, or a stop could be lost
			return err
		}
		in.shed()
	}
}
