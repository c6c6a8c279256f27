package iser

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"time"

	"github.com/iserctl/iserctl/internal/wire/iserwire"
	"github.com/iserctl/iserctl/internal/wire/loginkeys"
	"github.com/iserctl/iserctl/internal/wire/wirebuf"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/pdu"
	"github.com/iserctl/iserctl/verbs"
)

// conn is one iSER connection. It is an iscsi.Datamover.
type conn struct {
	up      iscsi.Receiver
	watcher iscsi.KeyWatcher // up, if it is one
	link    verbs.Conn
	tails   wirebuf.TailPoster // link, if it is one
	limits  iscsi.Limits
	caps    verbs.Caps
	name    string        // of the provider
	gone    chan struct{} // closed when the link has ended

	// mu guards the rest. It is never held across a call of up.
	mu           sync.Mutex
	adopted      bool  // Dial has succeeded, so up hears of the end
	ended        error // why the link ended
	maxImmediate int
	maxInline    int // in wire bytes
	slots        []slot

	// Scratch for building a chain. The provider copies it in Post.
	head    [iserwire.HeaderLen + pdu.HeaderLen]byte
	parts   [][]byte
	data    [1][]byte
	mapping verbs.Mapping
	chain   [2]verbs.WR
	wire    []byte // for an inline write that is not lent
}

// controlID is the work request ID of a PDU that is no command. A command's
// requests carry its ITT.
const controlID = 1 << 32

var padding [3]byte

// adopt hands the connection over to its Receiver, unless it has ended already.
func (c *conn) adopt() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.adopted = c.ended == nil
	return c.ended
}

// end records the end of the link, and reports whether up must hear of it.
func (c *conn) end(cause error) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.ended = cmp.Or(cause, errors.New("the connection is closed"))
	return c.adopted
}

func (c *conn) Limits() iscsi.Limits { return c.limits }

func (c *conn) String() string { return fmt.Sprintf("iSER on %s, %s", c.name, c.caps.Registration) }

// KeyWarning is for iscsi.Session.KeyWarning.
func (c *conn) KeyWarning() string { return c.caps.Warning }

func (c *conn) Nudge() { c.link.Nudge() }

func (c *conn) Kick() { c.link.Kick() }

func (c *conn) Close(cause error) { c.link.Close(cause) }

// Offer follows RFC 7145, section 6. iSER has no digests, and InitialR2T rules
// out unsolicited Data-Out PDUs.
func (c *conn) Offer(discovery bool) pdu.Text {
	segment := strconv.Itoa(iserwire.MaxData)
	text := pdu.Text{{Key: "HeaderDigest", Value: "None"}, {Key: "DataDigest", Value: "None"}}
	if discovery {
		text.Add("MaxRecvDataSegmentLength", segment)
		return text
	}
	text.Add("RDMAExtensions", "Yes")
	text.Add("TargetRecvDataSegmentLength", segment)
	text.Add("InitiatorRecvDataSegmentLength", segment)
	text.Add("InitialR2T", "Yes")
	text.Add("ImmediateData", "Yes")
	text.Add("FirstBurstLength", "65536")
	text.Add("MaxBurstLength", "262144")
	text.Add(loginkeys.InlineWrite, strconv.Itoa(c.longestInline()))
	return text
}

// loginGrace lets a target see the completion of its last Login Response before our next PDU.
// tgt hangs up otherwise, and on a soft device our wake-up can overtake that completion.
const loginGrace = 20 * time.Millisecond

func (c *conn) Start(result iscsi.Keys, discovery bool) error {
	if !discovery && !result.Bool("RDMAExtensions") {
		return errors.New("the target declined iSER (RDMAExtensions is not Yes); enable iSER on its portal")
	}
	if result.Int(loginkeys.InlineWrite) == 0 { // it is not our own target
		time.Sleep(loginGrace)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if result.Bool("ImmediateData") {
		c.maxImmediate = min(result.Int("FirstBurstLength"), result.Int("TargetRecvDataSegmentLength"))
	}
	c.maxInline = min(result.Int(loginkeys.InlineWrite), c.longestInline())
	c.wire = make([]byte, min(c.maxInline, iserwire.MaxInline))
	return nil
}

func (c *conn) Send(h *pdu.Header, data []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.post(c.message(controlID, h, nil, c.list(data), 0))
}

// list returns data as a scatter list. It is valid until c.mu is released.
func (c *conn) list(data []byte) [][]byte {
	c.data[0] = data
	return c.data[:]
}

// headers makes request i of c.chain a Send with the headers of a PDU. Like the
// chain, it is valid until c.mu is released.
func (c *conn) headers(i int, id uint64, buffers *iserwire.Header, h *pdu.Header, ahs []byte) *verbs.WR {
	buffers.Encode((*[iserwire.HeaderLen]byte)(c.head[:]))
	*(*pdu.Header)(c.head[iserwire.HeaderLen:]) = *h
	if c.parts = append(c.parts[:0], c.head[:]); len(ahs) > 0 {
		c.parts = append(c.parts, ahs)
	}
	wr := &c.chain[i]
	*wr = verbs.WR{}
	wr.Op, wr.ID, wr.Local = verbs.OpSend, id, c.parts
	return wr
}

// message returns a chain of one Send with a PDU, whose data is a scatter list with an offset.
func (c *conn) message(id uint64, h *pdu.Header, ahs []byte, data [][]byte, offset int) []verbs.WR {
	n := -offset
	for _, b := range data {
		n += len(b)
	}
	h.SetDataLen(n)
	wr := c.headers(0, id, &iserwire.Header{}, h, ahs)
	if n > 0 {
		c.parts = append(append(append(c.parts, data[0][offset:]), data[1:]...), padding[:pdu.Pad(n)])
		wr.Local = c.parts
	}
	return c.chain[:1]
}

// post queues a chain. After a failure some of it may have run, so the link
// ends, and only its end gives the buffers back.
func (c *conn) post(chain []verbs.WR) {
	if err := c.link.Post(chain); err != nil {
		c.link.Close(err)
	}
}
