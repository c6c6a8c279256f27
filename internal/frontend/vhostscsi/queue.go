package vhostscsi

import (
	"errors"

	"github.com/iserctl/iserctl/block"
	"github.com/iserctl/iserctl/internal/frontend/vhost"
	"github.com/iserctl/iserctl/iscsi/scsi"
	"github.com/iserctl/iserctl/pi"
)

// batchLen is the most commands between two kicks.
const batchLen = 64

// A request is a header, then the tuples and the data of a write. Its answer is a
// response, then the tuples and the data of a read.
const (
	addressLen    = 8
	headerLen     = 19 + scsi.MaxCDBLen
	tuplesOutAt   = 19 // T10_PI puts two lengths before the CDB
	tuplesInAt    = 23
	headerLenT10  = headerLen + 8
	senseAt       = 12
	responseLen   = senseAt + 96
	maxBlockBytes = 4096
)

var errNoResponse = errors.New("a request has no room for its response")

// requestQueue runs the commands of one virtqueue, and owns their requests but for the flushes.
type requestQueue struct {
	*guest
	number   int
	ring     *vhost.Queue
	lane     block.Queue
	buffers  block.Lender
	commands []command // by the head of their chain
	// piType is the protection that the guest is told of.
	piType pi.Type
}

// command is a chain from its arrival to its completion.
type command struct {
	queue *requestQueue
	chain *vhost.Chain
	cdb   scsi.CDB
	// out is what the guest sends behind the header, and in its room behind the response.
	out, in extent

	request block.Request
	staged  []byte    // from the Disk's arena: the data, then the tuples
	tuples  [1][]byte // the list of those
}

// extent places a command's tuples and data in one buffer of its chain.
type extent struct{ tuplesAt, tuples, data int }

func (e extent) dataAt() int { return e.tuplesAt + e.tuples }

func (e extent) isEmpty() bool { return e.tuples == 0 && e.data == 0 }

func newRequestQueue(g *guest, ring *vhost.Queue) *requestQueue {
	number := ring.Index - firstRequestQueue
	q := &requestQueue{guest: g, number: number, ring: ring, lane: g.lanes[number%len(g.lanes)], commands: make([]command, ring.Size)}
	q.buffers = block.LenderOf(g.disk, q.lane)
	if ring.Features&featureT10PI != 0 {
		q.piType = g.disk.Geometry().PIType
	}
	return q
}

func (q *requestQueue) serve() {
	for q.ring.Wait() {
		for range batchLen {
			chain := q.ring.Next()
			if chain == nil {
				break
			}
			c := &q.commands[chain.Head]
			*c = command{queue: q, chain: chain}
			c.start()
		}
		q.kick()
	}
}

// kick sends what was submitted, and tells the guest of what has ended at once.
func (q *requestQueue) kick() {
	q.lane.Kick()
	q.ring.Notify()
}

// start leads to one call of finish, now or later.
func (c *command) start() {
	if c.chain.Writable.Len < responseLen {
		c.queue.ring.Fail(errNoResponse)
	}
	if r := c.parse(); r != good {
		c.finish(r)
		return
	}
	if r := c.precheck(); r != good {
		c.finish(r)
		return
	}
	if rw, ok := c.cdb.RW(); ok {
		c.submit(c.prepareRW(rw))
		return
	}
	switch c.cdb.Opcode() {
	case scsi.OpSynchronizeCache10, scsi.OpSynchronizeCache16:
		c.flush()
	case scsi.OpUnmap:
		c.submit(c.prepareUnmap())
	case scsi.OpWriteSame10, scsi.OpWriteSame16:
		c.submit(c.prepareWriteSame())
	case scsi.OpReportLUNs:
		c.finish(c.reportLUNs())
	default:
		c.pass()
	}
}

// parse copies the header, and checks it against the chain.
func (c *command) parse() result {
	var header [headerLenT10]byte
	n, readable := headerLen, &c.chain.Readable
	if c.queue.ring.Features&featureT10PI != 0 {
		n = headerLenT10
	}
	if c.chain.Outside || readable.Len < n || !readable.Read(header[:n], 0) {
		return malformed
	}
	c.cdb = scsi.NewCDB(header[n-scsi.MaxCDBLen:n], nil)
	out, in := extent{tuplesAt: n}, extent{tuplesAt: responseLen}
	if n == headerLenT10 {
		out.tuples, in.tuples = int(le.Uint32(header[tuplesOutAt:])), int(le.Uint32(header[tuplesInAt:]))
	}
	out.data, in.data = readable.Len-out.dataAt(), c.chain.Writable.Len-in.dataAt()
	if out.data < 0 || in.data < 0 || !out.isEmpty() && !in.isEmpty() {
		return malformed
	}
	if c.out, c.in = out, in; !isOurs(header[:addressLen]) {
		return result{response: responseBadTarget}
	}
	return good
}

// address names target 0 and LUN 0.
var address = [addressLen]byte{1}

// isOurs takes the LUN in peripheral and in flat form.
func isOurs(field []byte) bool {
	const flat = 0x40
	a := [addressLen]byte(field)
	a[2] &^= flat
	return a == address
}

// precheck has what all commands share.
func (c *command) precheck() result {
	const naca = 0x04 // it would stop the session's other commands too
	cdb, op := c.cdb.Bytes(), c.cdb.Opcode()
	control := cdb[len(cdb)-1]
	if op == scsi.OpVariableLength {
		control = cdb[1]
	}
	if due := &c.queue.attention; due.Load() != 0 && op != scsi.OpInquiry && op != scsi.OpReportLUNs && op != scsi.OpRequestSense {
		if code := due.Swap(0); code != 0 {
			return check(scsi.KeyUnitAttention, scsi.Code(code))
		}
	}
	if control&naca != 0 {
		return invalidField
	}
	return good
}

// submit sends the request that was prepared, if it was and if it has any blocks.
func (c *command) submit(r result) {
	if r != good || c.request.Size == 0 {
		c.finish(r)
		return
	}
	if c.request.Op != block.OpRead {
		c.queue.NoteWrite()
	}
	c.request.Owner, c.request.Tag = c.queue, uint64(c.chain.Head)
	c.queue.lane.Submit(&c.request)
}

// Complete implements block.Owner.
func (q *requestQueue) Complete(r *block.Request, err error) {
	c := &q.commands[r.Tag]
	if err != nil {
		c.finish(failureOf(err))
		return
	}
	if r.Op == block.OpRead && c.staged != nil {
		c.scatter()
	}
	c.finish(result{moved: c.in.data + c.out.data})
}

// BatchEnd implements block.Owner.
func (q *requestQueue) BatchEnd() { q.ring.Notify() }

// finish answers the guest, and reports whether it can see that. c may be in use again at once.
func (c *command) finish(r result) (delivered bool) {
	if c.staged != nil {
		c.queue.buffers.Return(c.staged)
	}
	var response [responseLen]byte
	r.encode(&response, c.in.data+c.out.data)
	written := responseLen
	if c.in.data > 0 && r.moved > 0 {
		written = c.in.dataAt() + r.moved
	}
	c.chain.Writable.Write(response[:], 0) // if that fails, Complete delivers nothing
	return c.queue.ring.Complete(c.chain, written)
}
