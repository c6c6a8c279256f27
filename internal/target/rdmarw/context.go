// Package rdmarw turns the target's data transfers into work requests. One
// [Context] serves one transfer, in the cheapest form that the device allows.
//
// A transfer goes in turns, and most need only one. A turn is Plan, Post, the
// one completion that Post asked for, and Finish. It takes at most one region
// and [MaxChain] requests, so transfers cannot deadlock over either.
package rdmarw

import (
	"github.com/iserctl/iserctl/internal/wire/wirebuf"
	"github.com/iserctl/iserctl/mem"
	"github.com/iserctl/iserctl/pi"
	"github.com/iserctl/iserctl/verbs"
)

// MaxChain is the most work requests in one turn, without a response behind them.
const MaxChain = 3

// Transfer describes the bytes to move.
type Transfer struct {
	// Fetch is true for RDMA Reads into Data, and false for RDMA Writes from it.
	Fetch bool
	// Data is a scatter list. With a Signature it holds whole blocks, and Tuples
	// holds their tuples. Both are borrowed until the transfer is over.
	Data      [][]byte
	Tuples    []byte
	Signature pi.Signature
	// Key and Addr name the peer's buffer.
	Key  verbs.Key
	Addr uint64
}

// Context is the state of one transfer. It is reused without allocating.
type Context struct {
	t    Transfer
	size int // bytes in t.Data
	done int // of size, in finished turns

	// The turn under way.
	lease *mem.Lease // nil if it needs no region
	bytes int        // of size
	lent  bool       // tail takes the place of a region
	tail  wirebuf.Tail
}

// Start begins a transfer of at least one byte.
func (c *Context) Start(t *Transfer) {
	spare := c.t.Data[:0]
	c.t = *t
	c.t.Data, c.size, c.done, c.lease, c.bytes, c.lent = spare, 0, 0, nil, 0, false
	for _, b := range t.Data {
		c.t.Data = append(c.t.Data, b)
		c.size += len(b)
	}
}

// Certain reports whether the planned turn ends the transfer and cannot change
// its outcome. Only then may the response be chained behind it: a fetch has yet
// to be stored, and a signature has yet to be checked.
func (c *Context) Certain() bool {
	return !c.t.Fetch && !c.t.Signature.Active() && c.done+c.bytes == c.size
}

// remote returns the peer's address for the byte at off in Data.
func (c *Context) remote(off int) uint64 {
	return c.t.Addr + uint64(c.t.Signature.WireLen(off))
}

// cut appends to list the elements that hold the next bytes, up to limit bytes
// and up to elements in number.
func (c *Context) cut(list [][]byte, limit, elements int) [][]byte {
	skip := c.done
	for _, b := range c.t.Data {
		if skip >= len(b) {
			skip -= len(b)
			continue
		}
		if limit == 0 || len(list) == elements {
			break
		}
		b = b[skip:]
		b = b[:min(len(b), limit)]
		list, limit, skip = append(list, b), limit-len(b), 0
	}
	return list
}
