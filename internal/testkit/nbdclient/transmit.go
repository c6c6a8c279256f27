package nbdclient

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"syscall"
)

const (
	requestMagic = 0x25609513
	replyMagic   = 0x67446698

	cmdRead        = 0
	cmdWrite       = 1
	cmdDisconnect  = 2
	cmdFlush       = 3
	cmdTrim        = 4
	cmdWriteZeroes = 6
)

// call is a request that waits for its reply. The receiving goroutine owns into
// until it has sent the result.
type call struct {
	into   []byte
	result chan error
}

// do sends one request and waits for its reply.
func (c *Client) do(cmd uint16, off, size int64, p []byte) error {
	waiter := &call{result: make(chan error, 1)}
	if cmd == cmdRead {
		waiter.into, p = p, nil
	}
	c.mu.Lock()
	if err := c.err; err != nil {
		c.mu.Unlock()
		return err
	}
	c.cookie++
	cookie := c.cookie
	c.pending[cookie] = waiter
	c.mu.Unlock()

	if err := c.send(cmd, cookie, off, size, p); err != nil {
		c.setErr(err)
		c.conn.Close() // the receiving goroutine then fails every call
	}
	return <-waiter.result
}

func (c *Client) send(cmd uint16, cookie uint64, off, size int64, data []byte) error {
	var b [28]byte
	binary.BigEndian.PutUint32(b[0:], requestMagic)
	binary.BigEndian.PutUint16(b[6:], cmd)
	binary.BigEndian.PutUint64(b[8:], cookie)
	binary.BigEndian.PutUint64(b[16:], uint64(off))
	binary.BigEndian.PutUint32(b[24:], uint32(size))
	c.sendMu.Lock()
	defer c.sendMu.Unlock()
	message := net.Buffers{b[:]}
	if len(data) > 0 {
		message = append(message, data)
	}
	_, err := message.WriteTo(c.conn)
	return err
}

// setErr keeps the first reason for the connection's end, and refuses new calls.
func (c *Client) setErr(err error) {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		err = syscall.ECONNRESET
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err == nil {
		c.err = fmt.Errorf("the NBD connection has ended: %w", err)
	}
}

func (c *Client) receive() {
	defer close(c.done)
	r := bufio.NewReaderSize(c.conn, 64<<10)
	var err error
	for err == nil {
		err = c.receiveReply(r)
	}
	c.setErr(err)
	c.conn.Close()
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, waiter := range c.pending {
		waiter.result <- c.err
	}
	clear(c.pending)
}

func (c *Client) receiveReply(r io.Reader) error {
	var b [16]byte
	if _, err := io.ReadFull(r, b[:]); err != nil {
		return err
	}
	errno, cookie := binary.BigEndian.Uint32(b[4:]), binary.BigEndian.Uint64(b[8:])
	c.mu.Lock()
	waiter := c.pending[cookie]
	c.mu.Unlock()
	if binary.BigEndian.Uint32(b[:]) != replyMagic || waiter == nil {
		return fmt.Errorf("%w: the reply %x answers no request", syscall.EPROTO, b)
	}
	var result error
	if errno != 0 {
		result = syscall.Errno(errno) // the protocol's numbers are Linux's
	} else if _, err := io.ReadFull(r, waiter.into); err != nil {
		return err
	}
	c.mu.Lock()
	delete(c.pending, cookie)
	c.mu.Unlock()
	waiter.result <- result
	return nil
}
