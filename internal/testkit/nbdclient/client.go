// Package nbdclient is a small blocking NBD client for a Unix socket.
package nbdclient

import (
	"fmt"
	"net"
	"sync"
	"syscall"
	"time"
)

const (
	handshakeTimeout = 10 * time.Second
	// maxRange is the most that one trim or write of zeroes covers.
	maxRange = 1 << 30
)

// Client is a connection to a server's default export. Any number of goroutines
// may use it at once, and their requests are in flight together.
//
// The server judges offsets and lengths. When it fails a request, the error
// wraps the syscall.Errno of the reply.
type Client struct {
	conn   net.Conn
	export export
	done   chan struct{} // closed when the receiving goroutine has ended

	sendMu sync.Mutex // keeps a request and its data together

	mu      sync.Mutex
	cookie  uint64
	pending map[uint64]*call
	err     error // why the connection ended
}

// Dial connects to the server that listens at socketPath.
func Dial(socketPath string) (*Client, error) {
	conn, err := net.DialTimeout("unix", socketPath, handshakeTimeout)
	if err != nil {
		return nil, err
	}
	_ = conn.SetDeadline(time.Now().Add(handshakeTimeout)) // fails only once closed
	e, err := negotiate(conn)
	if err != nil {
		conn.Close()
		return nil, fmt.Errorf("NBD handshake on %s: %w", socketPath, err)
	}
	_ = conn.SetDeadline(time.Time{})
	return start(conn, e), nil
}

func start(conn net.Conn, e export) *Client {
	c := &Client{conn: conn, export: e, done: make(chan struct{}), pending: make(map[uint64]*call)}
	go c.receive()
	return c
}

// Size returns the size of the disk in bytes, as it was at Dial.
func (c *Client) Size() int64 { return c.export.size }

// BlockSize returns the number that offsets and lengths must be multiples of.
func (c *Client) BlockSize() int { return c.export.blockSize }

// ReadAt fills p from the disk. Reading past the end is an error, not io.EOF.
func (c *Client) ReadAt(p []byte, off int64) (int, error) {
	return c.split("read", cmdRead, off, int64(len(p)), p)
}

// WriteAt writes p to the disk.
func (c *Client) WriteAt(p []byte, off int64) (int, error) {
	return c.split("write", cmdWrite, off, int64(len(p)), p)
}

// Trim tells the disk that a range is no longer needed.
func (c *Client) Trim(off, size int64) error {
	_, err := c.split("trim", cmdTrim, off, size, nil)
	return err
}

// WriteZeroes sets a range to zero.
func (c *Client) WriteZeroes(off, size int64) error {
	_, err := c.split("zero", cmdWriteZeroes, off, size, nil)
	return err
}

// Flush makes every write that has returned durable.
func (c *Client) Flush() error {
	if err := c.do(cmdFlush, 0, 0, nil); err != nil {
		return fmt.Errorf("flush: %w", err)
	}
	return nil
}

// split covers a range with requests of a size that the server takes.
func (c *Client) split(verb string, cmd uint16, off, size int64, p []byte) (int, error) {
	if off < 0 || size < 0 {
		return 0, fmt.Errorf("%s %d bytes at %d: %w", verb, size, off, syscall.EINVAL)
	}
	var done int64
	for done < size {
		n, part := min(size-done, maxRange), p
		if p != nil {
			n = min(n, c.export.maxPayload)
			part = p[done : done+n]
		}
		if err := c.do(cmd, off+done, n, part); err != nil {
			return int(done), fmt.Errorf("%s %d bytes at %d: %w", verb, n, off+done, err)
		}
		done += n
	}
	return int(done), nil
}

// Close ends the connection, and fails the calls that still wait. It does not
// flush.
func (c *Client) Close() error {
	// The farewell is a courtesy, so a server that has stopped reading misses it.
	_ = c.conn.SetWriteDeadline(time.Now().Add(time.Second))
	c.setErr(net.ErrClosed)
	_ = c.send(cmdDisconnect, 0, 0, 0, nil)
	c.conn.Close()
	<-c.done
	return nil
}
