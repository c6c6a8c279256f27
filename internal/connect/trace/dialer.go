package trace

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/iserctl/iserctl/internal/base/printable"
	"github.com/iserctl/iserctl/iscsi"
	"github.com/iserctl/iserctl/iscsi/pdu"
)

// Dialer traces the connections of another iscsi.Dialer.
type Dialer struct{ iscsi.Dialer }

// At implements iscsi.Dialer.
func (d Dialer) At(addr string) iscsi.Dialer { return Dialer{d.Dialer.At(addr)} }

var connections atomic.Uint64

// Dial implements iscsi.Dialer.
func (d Dialer) Dial(ctx context.Context, want iscsi.Limits, up iscsi.Receiver) (iscsi.Datamover, error) {
	c := conn(connections.Add(1))
	c.printf("connecting to %v", d.Dialer)
	down, err := d.Dialer.Dial(ctx, want, &receiver{Receiver: up, conn: c})
	if err != nil {
		c.printf("not connected: %v", err)
		return nil, err
	}
	c.printf("connected: %v", down)
	return &mover{Datamover: down, conn: c}, nil
}

// conn is the number of a connection.
type conn uint64

func (c conn) printf(format string, args ...any) {
	Add(Line{time.Now(), uint64(c), printable.Line(fmt.Sprintf(format, args...))})
}

// mover traces what goes to the target. A PDU is traced before it is passed on,
// so that its answer cannot come first.
type mover struct {
	iscsi.Datamover
	conn conn
	keys keyStream
}

// KeyWarning passes on that of the Datamover, which the embedding would hide.
func (m *mover) KeyWarning() string {
	if down, ok := m.Datamover.(interface{ KeyWarning() string }); ok {
		return down.KeyWarning()
	}
	return ""
}

func (m *mover) Send(h *pdu.Header, data []byte) {
	m.conn.printf("> %s", describe(h, data, &m.keys))
	m.Datamover.Send(h, data)
}

func (m *mover) Command(h *pdu.Header, ahs []byte, t *iscsi.Transfer) {
	m.conn.printf("> %s", describeCommand(h, ahs))
	m.Datamover.Command(h, ahs, t)
}

func (m *mover) Cancel(h *pdu.Header) {
	m.conn.printf("the target has aborted itt=%#x, so a response to it may be our own", h.Get(pdu.ITT))
	m.Datamover.Cancel(h)
}

// Progress passes the optional method on, so that tracing changes no timer.
func (m *mover) Progress(commands []uint32) uint64 {
	if down, ok := m.Datamover.(interface{ Progress([]uint32) uint64 }); ok {
		return down.Progress(commands)
	}
	return 0
}

// Announce passes the optional method on, so that tracing adds no copy.
func (m *mover) Announce(memory []byte, pin bool) (withdraw func()) {
	if down, ok := m.Datamover.(interface{ Announce([]byte, bool) func() }); ok {
		return down.Announce(memory, pin)
	}
	return func() {}
}

// receiver traces what comes from the target.
type receiver struct {
	iscsi.Receiver
	conn conn
	keys keyStream
}

// Advertised implements iscsi.KeyWatcher.
func (r *receiver) Advertised(itt uint32, k iscsi.Key) { r.conn.printf("> %s", describeKey(itt, k)) }

func (r *receiver) Control(h *pdu.Header, data []byte) error {
	r.conn.printf("< %s", describe(h, data, &r.keys))
	return r.Receiver.Control(h, data)
}

func (r *receiver) Response(h *pdu.Header, sense []byte, p iscsi.Placement) error {
	r.conn.printf("< %s", describeResponse(h, sense, p))
	return r.Receiver.Response(h, sense, p)
}

func (r *receiver) Closed(cause error) {
	if cause == nil {
		r.conn.printf("closed")
	} else {
		r.conn.printf("closed: %v", cause)
	}
	r.Receiver.Closed(cause)
}
