package tcp

import (
	"fmt"
	"strconv"
	"sync"

	"golang.org/x/sys/cpu"

	"github.com/iserctl/iserctl/internal/wire/tcpwire"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/pdu"
)

const (
	// maxSegment is the longest Data-In that we take. It needs no buffer of ours.
	maxSegment = 1 << 20
	// maxBurst is the longest burst that the standard allows, in whole KiB.
	maxBurst = 1<<24 - 1<<10
)

// conn is one connection. It is an iscsi.Datamover.
type conn struct {
	up       iscsi.Receiver
	wire     *tcpwire.Conn
	limits   iscsi.Limits
	required tcpwire.Digests

	started chan struct{} // closed when terms is set
	terms   terms

	// mu guards the slots. It is never held across a call of up.
	mu    sync.Mutex
	slots []slot

	_ cpu.CacheLinePad // the next in memory may be another session's
}

// terms is what the login settled (RFC 7143, section 13).
type terms struct {
	digests tcpwire.Digests
	// The most bytes of a write that go in the command itself, that go before any
	// R2T, and that go in one PDU.
	immediate, unsolicited, segment int
}

func (c *conn) Limits() iscsi.Limits { return c.limits }

func (c *conn) String() string {
	switch d := c.terms.digests; {
	case d.Header && d.Data:
		return "TCP with header and data digests"
	case d.Header:
		return "TCP with header digests"
	case d.Data:
		return "TCP with data digests"
	}
	return "TCP"
}

func (c *conn) Nudge() {}

func (c *conn) Send(h *pdu.Header, data []byte) { c.wire.Send(h, data) }

func (c *conn) Kick() { c.wire.Kick() }

func (c *conn) Close(cause error) { c.wire.Close(cause) }

// Progress is the optional method of an iscsi.Datamover.
func (c *conn) Progress(commands []uint32) uint64 {
	c.mu.Lock()
	for i := range c.slots {
		commands[i] = c.slots[i].steps
	}
	c.mu.Unlock()
	return c.wire.Progress()
}

// Offer leaves every limit to the target, so that a write needs as few round
// trips as it allows.
func (c *conn) Offer(discovery bool) pdu.Text {
	var text pdu.Text
	text.Add("HeaderDigest", offerDigest(c.required.Header))
	text.Add("DataDigest", offerDigest(c.required.Data))
	if discovery {
		text.Add("MaxRecvDataSegmentLength", strconv.Itoa(tcpwire.MaxBuffered))
		return text
	}
	text.Add("MaxRecvDataSegmentLength", strconv.Itoa(maxSegment))
	text.Add("InitialR2T", "No")
	text.Add("ImmediateData", "Yes")
	text.Add("MaxBurstLength", strconv.Itoa(maxBurst))
	text.Add("FirstBurstLength", strconv.Itoa(maxBurst))
	return text
}

// offerDigest lists None even for a required digest, so that a target without
// one says so, and Start can name the cause. Otherwise tgt picks None all the same.
func offerDigest(required bool) string {
	if required {
		return "CRC32C,None"
	}
	return "None,CRC32C"
}

func (c *conn) Start(result iscsi.Keys, _ bool) error {
	t := terms{segment: result.Int("MaxRecvDataSegmentLength")}
	var err error
	if t.digests.Header, err = settleDigest(result, "HeaderDigest", c.required.Header); err != nil {
		return err
	}
	if t.digests.Data, err = settleDigest(result, "DataDigest", c.required.Data); err != nil {
		return err
	}
	first := min(result.Int("FirstBurstLength"), result.Int("MaxBurstLength"))
	if result.Bool("ImmediateData") {
		t.immediate = min(first, t.segment)
	}
	if t.unsolicited = t.immediate; !result.Bool("InitialR2T") {
		t.unsolicited = first
	}
	c.terms = t
	c.wire.SetDigests(t.digests)
	close(c.started)
	return nil
}

func settleDigest(result iscsi.Keys, key string, required bool) (on bool, err error) {
	if on = result.Get(key) == "CRC32C"; required && !on {
		return false, fmt.Errorf("%w: its %s is not CRC32C", ErrDigestDeclined, key)
	}
	return on, nil
}
