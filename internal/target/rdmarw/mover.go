package rdmarw

import (
	"errors"
	"fmt"
	"math"

	"golang.org/x/sys/cpu"

	"github.com/iserctl/iserctl/internal/wire/wirebuf"
	"github.com/iserctl/iserctl/mem"
	"github.com/iserctl/iserctl/pi"
	"github.com/iserctl/iserctl/verbs"
)

// Mover runs the transfers of one connection. The caller's lock guards it and
// its Contexts, from a Plan through to the Post that follows.
type Mover struct {
	conn      verbs.Conn
	tails     wirebuf.TailPoster // conn, if it is one
	caps      verbs.Caps
	pool      *mem.Pool
	regionLen int

	// The planned turn. The provider copies what it needs of these.
	chain   []verbs.WR
	list    [][]byte
	mapping verbs.Mapping

	_ cpu.CacheLinePad // the next in memory may be another session's
}

// NewMover takes over the regions of conn, each of regionLen bytes.
func NewMover(conn verbs.Conn, caps verbs.Caps, regionLen int) *Mover {
	tails, _ := conn.(wirebuf.TailPoster)
	return &Mover{
		conn: conn, tails: tails, caps: caps, pool: mem.NewPool(conn.Regions()), regionLen: regionLen,
		chain: make([]verbs.WR, 0, MaxChain+1),
	}
}

// Plan builds c's next turn, whose completion will carry id. It reports false
// if that needs a region and none is free; try again after a Finish.
func (m *Mover) Plan(c *Context, id uint64) (bool, error) {
	signed := c.t.Signature.Active()
	if !signed && m.caps.MaxSGE > 0 && (!c.t.Fetch || !m.caps.SinkNeedsKey) {
		m.planDirect(c, id)
		return true, nil
	}
	if signed && !c.t.Fetch && m.tails != nil {
		return true, m.planTail(c, id)
	}
	if c.lease = m.pool.Get(); c.lease == nil {
		return false, nil
	}
	if signed {
		m.mapBlocks(c)
	} else {
		m.mapBytes(c)
	}
	return true, m.planRegion(c, id)
}

// planDirect needs no region: one request, or many if the list is too long for one.
func (m *Mover) planDirect(c *Context, id uint64) {
	m.list = c.cut(m.list[:0], c.size, MaxChain*m.caps.MaxSGE)
	m.chain, c.bytes = m.chain[:0], 0
	for rest := m.list; len(rest) > 0; {
		n := min(len(rest), m.caps.MaxSGE)
		wr := c.request(id, c.done+c.bytes)
		wr.Local, rest = rest[:n], rest[n:]
		for _, b := range wr.Local {
			c.bytes += len(b)
		}
		m.chain = append(m.chain, wr)
	}
}

// planTail needs no region either: the provider converts all blocks as it writes them.
func (m *Mover) planTail(c *Context, id uint64) error {
	m.chain, c.bytes, c.lent = append(m.chain[:0], c.request(id, 0)), c.size, true
	return c.tail.Reset(c.t.Data, 0, c.t.Tuples, &c.t.Signature)
}

// request returns the Read or Write that starts at off in Data, less its local side.
func (c *Context) request(id uint64, off int) verbs.WR {
	wr := verbs.WR{Op: verbs.OpWrite, ID: id, RemoteKey: c.t.Key, RemoteAddr: c.remote(off)}
	if c.t.Fetch {
		wr.Op = verbs.OpRead
	}
	return wr
}

// mapBytes describes a plain region.
func (m *Mover) mapBytes(c *Context) {
	m.list = c.cut(m.list[:0], m.regionLen, math.MaxInt)
	m.mapping = verbs.Mapping{Data: m.list}
}

// mapBlocks describes a signature region, which holds whole blocks.
func (m *Mover) mapBlocks(c *Context) {
	sig := c.t.Signature
	blocks, first := m.regionLen/sig.WireLen(sig.BlockSize), c.done/sig.BlockSize
	blocks = min(blocks, c.size/sig.BlockSize-first)
	sig.Params = sig.Advance(first)
	m.list = c.cut(m.list[:0], blocks*sig.BlockSize, math.MaxInt)
	m.mapping = verbs.Mapping{Data: m.list, Signature: sig, Tuples: c.t.Tuples[first*pi.TupleLen:][:blocks*pi.TupleLen]}
}

// planRegion registers the mapping, moves its bytes and kills its key.
func (m *Mover) planRegion(c *Context, id uint64) error {
	if c.t.Fetch {
		m.mapping.Access = verbs.LocalWrite
		if m.caps.SinkNeedsKey {
			m.mapping.Access |= verbs.RemoteWrite
		}
	}
	m.mapping.Late = true // nobody is told the key, and each turn has a completion of its own
	register, err := c.lease.Map(&m.mapping, id)
	if err != nil {
		return err
	}
	if c.bytes = c.lease.Window().Mapped; c.bytes <= 0 {
		return errors.New("the device mapped no byte of a buffer")
	}
	move := c.request(id, c.done)
	move.Region = c.lease.Region()
	m.chain = append(m.chain[:0], register, move)
	return nil
}

// Post sends the planned turn. response, if not nil, is a Send to go behind a
// turn that is Certain. An error has ended the link.
func (m *Mover) Post(c *Context, response *verbs.WR) error {
	if c.lent {
		m.chain[0].Signal = true
		return m.tails.PostTail(&m.chain[0], &c.tail)
	}
	id := m.chain[0].ID
	if c.lease != nil {
		c.lease.Posted()
		invalidate := c.lease.Invalidate(id)
		if c.t.Fetch && m.caps.ReadInvalidate {
			m.chain[len(m.chain)-1].Op = verbs.OpReadInvalidate
		} else {
			// Without the fence, it could overtake the data of a Read.
			invalidate.Signal, invalidate.Fence = false, c.t.Fetch
			m.chain = append(m.chain, invalidate)
		}
	}
	if response != nil {
		m.chain = append(m.chain, *response)
	}
	// The last request's completion vouches for all before it.
	last := &m.chain[len(m.chain)-1]
	last.Signal, last.ID = true, id
	return m.conn.Post(m.chain)
}

// Finish ends the turn whose completion has come. The transfer is over if all
// of it has moved, or if bad names a block, counted from the transfer's start.
func (m *Mover) Finish(c *Context) (over bool, bad pi.Mismatch, err error) {
	if c.lent {
		return true, c.tail.Finish().First, nil
	}
	if lease := c.lease; lease != nil {
		lease.Invalidated()
		want := lease.Window().Len
		status := lease.Finish()
		m.pool.Put(lease)
		c.lease = nil
		if c.t.Fetch && status.Filled >= 0 && status.Filled != want {
			return false, bad, fmt.Errorf("an RDMA Read brought %d of %d bytes", status.Filled, want)
		}
		if !status.PI.OK() {
			bad = status.PI.First
			bad.Block += c.done / c.t.Signature.BlockSize
			return true, bad, nil
		}
	}
	c.done += c.bytes
	return c.done == c.size, bad, nil
}
