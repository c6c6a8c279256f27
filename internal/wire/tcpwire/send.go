package tcpwire

import (
	"errors"
	"fmt"

	"github.com/iserctl/iserctl/iscsi/pdu"
)

// maxCopied limits the bytes that wait in a queue's own memory.
const maxCopied = 4 << 20

var errBacklog = errors.New("the peer asks for more than it reads")

// queue is what waits to be staged. A Conn has two, so that one is filled while
// the other is sent.
type queue struct {
	entries []entry
	copied  []byte // holds the additional headers, and the data that is not borrowed
}

type entry struct {
	Message
	ahs      []byte
	digests  Digests
	borrowed bool
}

func (q *queue) keep(b []byte) []byte {
	q.copied = append(q.copied, b...)
	return q.copied[len(q.copied)-len(b):]
}

// Send queues a PDU. It copies h and data, and sets the data length. After Close
// it does nothing.
func (c *Conn) Send(h *pdu.Header, data []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.send(h, data)
}

// FinishLogin is Send for the final Login Response, and then SetDigests, in one
// step. So the initiator's next PDU cannot arrive between the two.
func (c *Conn) FinishLogin(h *pdu.Header, data []byte, d Digests) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.send(h, data)
	c.SetDigests(d)
}

func (c *Conn) send(h *pdu.Header, data []byte) {
	if e := c.push(len(data)); e != nil {
		e.Header, e.Bytes, e.Len = *h, c.queue.keep(data), len(data)
	}
}

// SendMessage queues m, whose Header already counts ahs. It copies both, and
// borrows the Payload until Handler.Sent names m.ID or Run returns. A Message
// whose Payload has no Len is not reported. After Close it does nothing.
func (c *Conn) SendMessage(m *Message, ahs []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if e := c.push(len(ahs)); e != nil {
		e.Message, e.ahs, e.borrowed = *m, c.queue.keep(ahs), m.Len > 0
	}
}

// push adds an entry that will have n bytes copied, or returns nil.
func (c *Conn) push(n int) *entry {
	q := &c.queue
	if len(q.entries) >= c.cfg.MaxQueue || len(q.copied)+n > maxCopied {
		c.end(errBacklog)
	}
	if c.phase != running {
		return nil
	}
	q.entries = append(q.entries, entry{digests: *c.digests.Load()})
	return &q.entries[len(q.entries)-1]
}

// token says who may stage and write. It lets anyone transmit without a
// hand-over, and nobody but the writer wait for the socket.
type token uint8

const (
	tokenFree token = iota
	tokenKicker
	tokenWriter
)

// kickWrites is how many writes a kicker makes before it leaves the rest to the
// writer. It has other things to do, and it may be the receiving goroutine.
const kickWrites = 8

// Kick sends what is queued, with one write if it fits. What the socket does not
// take at once is left to the writer.
func (c *Conn) Kick() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.token == tokenFree && c.phase == running && len(c.queue.entries) > 0 {
		c.token = tokenKicker
		c.flush()
	}
}

// flush writes until nothing is left, then gives up the token. The caller has
// the token and holds c.mu, which is released in between.
func (c *Conn) flush() {
	t := &c.tx
	wait := c.token == tokenWriter
	for writes := 0; c.phase != ended; writes++ {
		t.refill(&c.queue)
		if t.idle() {
			break
		}
		if !wait && (writes == kickWrites || t.blocked()) {
			c.token = tokenWriter
			c.wakeWriter()
			return
		}
		c.mu.Unlock()
		err := c.write(wait)
		c.mu.Lock()
		if err != nil {
			c.end(fmt.Errorf("send to the peer: %w", err))
		}
	}
	c.token = tokenFree
	if !wait && c.phase != running {
		c.wakeWriter()
	}
}

// write makes one system call, and gives back the Payloads that have left.
func (c *Conn) write(wait bool) (err error) {
	t := &c.tx
	if !t.blocked() {
		t.stage()
	}
	var n int
	if wait {
		n, err = c.sock.WriteSome(t.pieces, t.written)
	} else {
		n, err = c.sock.TryWrite(t.pieces, t.written)
	}
	if ids := t.wrote(n); len(ids) > 0 {
		c.handler.Sent(ids)
	}
	return err
}
