package tcpwire

import (
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/cpu"

	"github.com/iserctl/iserctl/internal/wire/sock"
	"github.com/iserctl/iserctl/iscsi/pdu"
)

// closeTimeout is how long the peer has to take our last bytes and close, after
// an orderly Close. Then the connection is reset.
const closeTimeout = time.Second

// Config describes one end of a connection.
type Config struct {
	// First is the kind of PDU that the peer has to begin with.
	First pdu.Opcode
	// MaxQueue is how many PDUs and Messages may wait for their turn. One more
	// ends the connection, since the peer asks for answers that it does not read.
	MaxQueue int
}

// phase only ever moves down this list.
type phase uint8

const (
	running  phase = iota
	draining       // what is queued still leaves
	drained        // our side is shut, and the peer's is awaited
	ended
)

// Conn is one connection. Its methods may be called from any goroutine, and only
// Run waits. Only Run and Kick call the Handler.
type Conn struct {
	tcp     *net.TCPConn
	sock    *sock.Conn
	handler Handler
	cfg     Config
	digests atomic.Pointer[Digests]
	dead    atomic.Bool   // the phase is ended
	wake    chan struct{} // for the writer
	closing chan struct{} // closed when the phase leaves running

	placed atomic.Uint64 // bytes that went to a Payload
	drain  sock.Drain

	tx transmitter // belongs to the holder of the token

	// mu guards the rest.
	mu         sync.Mutex
	queue      queue
	token      token
	phase      phase
	cause      error
	peerClosed bool // after our orderly Close
	inOrder    bool // both sides have closed, so there is no need for a reset
	drainTimer *time.Timer

	_ cpu.CacheLinePad // the next in memory may be another session's
}

// New takes over tcp. Run must follow, unless New fails and has closed it.
func New(tcp *net.TCPConn, cfg Config, h Handler) (*Conn, error) {
	s, err := sock.New(tcp)
	if err != nil {
		tcp.Close()
		return nil, err
	}
	c := &Conn{tcp: tcp, sock: s, handler: h, cfg: cfg, wake: make(chan struct{}, 1), closing: make(chan struct{})}
	c.digests.Store(&Digests{})
	c.tx.init()
	return c, nil
}

// SetDigests applies to the PDUs that are queued from now on, and to those that
// Handler.Header has not announced yet.
func (c *Conn) SetDigests(d Digests) { c.digests.Store(&d) }

// Run serves the connection, as its writer, and returns why it ended: nil after
// an orderly Close, and an io.EOF if the peer closed first. By then the socket is
// closed, the last call of the Handler is over, and every Payload is the
// caller's again, also those that Sent did not name.
func (c *Conn) Run() error {
	var receiving sync.WaitGroup
	receiving.Go(func() { c.lose(newReceiver(c).run()) })
	for range c.wake {
		if c.writerStep() {
			break
		}
	}
	// The phase is ended and the token free, so the fields are settled.
	if c.drainTimer != nil {
		c.drainTimer.Stop()
	}
	if !c.inOrder {
		_ = c.tcp.SetLinger(0) // so that no byte of ours leaves after we return
	}
	c.tcp.Close()
	receiving.Wait()
	return c.cause
}

// writerStep does what the writer was woken for, and reports whether it is time
// to hang up.
func (c *Conn) writerStep() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.phase == draining && c.token == tokenFree {
		c.token = tokenWriter
	}
	if c.token == tokenWriter {
		c.flush()
	}
	if c.token != tokenFree {
		return false // the kicker wakes us when it is done
	}
	if c.phase == draining {
		c.phase = drained
		if err := c.tcp.CloseWrite(); err != nil {
			c.end(err)
		}
	}
	if c.phase == drained && c.peerClosed {
		c.inOrder = true
		c.end(nil)
	}
	return c.phase == ended
}

func (c *Conn) wakeWriter() {
	select {
	case c.wake <- struct{}{}:
	default:
	}
}

// Close starts to end the connection. If cause is nil, what is queued leaves
// first; otherwise it is dropped and the connection is reset.
func (c *Conn) Close(cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case cause != nil:
		c.end(cause)
	case c.phase == running:
		c.phase = draining
		close(c.closing)
		c.drainTimer = time.AfterFunc(closeTimeout, func() { c.Close(errors.New("the peer did not close")) })
		c.wakeWriter()
	}
}

// Progress returns a number that grows while data arrives in a Payload, or a backlog
// leaves. Only one goroutine may call it.
func (c *Conn) Progress() uint64 { return c.placed.Load() + c.drain.Taken(c.sock) }

// Closing is closed once the connection has started to end.
func (c *Conn) Closing() <-chan struct{} { return c.closing }

// lose ends the connection for the receiver.
func (c *Conn) lose(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if (c.phase == draining || c.phase == drained) && errors.Is(err, io.EOF) {
		c.peerClosed = true // but it may still be reading
		c.wakeWriter()
		return
	}
	c.end(err)
}

// end stops all traffic. The caller holds c.mu.
func (c *Conn) end(cause error) {
	switch c.phase {
	case ended:
		return
	case running:
		c.cause = cause
		close(c.closing)
	}
	c.phase = ended
	c.dead.Store(true)
	_ = c.tcp.SetDeadline(time.Unix(1, 0)) // wakes whoever waits for the socket
	c.wakeWriter()
}
