// Package tcplink carries a target's session on a TCP connection (RFC 7143). It
// turns the session's transfers into Data-In, R2T and Data-Out PDUs, and does the
// work of protection information in software.
//
// At error recovery level 0 nothing is sent twice, so a wrong digest ends the
// connection (RFC 7143, 7.8).
package tcplink

import (
	"fmt"
	"net"

	"golang.org/x/sys/cpu"

	"github.com/iserctl/iserctl/internal/target/device"
	"github.com/iserctl/iserctl/internal/target/login"
	"github.com/iserctl/iserctl/internal/target/session"
	"github.com/iserctl/iserctl/internal/wire/tcpwire"
	"github.com/iserctl/iserctl/iscsi/pdu"
)

// controlPDUs is the room for answers that are not about a SCSI command.
const controlPDUs = 256

// Receiver is who a Link reports to. No method may block.
type Receiver interface {
	// Receive takes a PDU, and keeps no reference. An error ends the connection.
	Receive(r *session.Request) error
	// Moved reports that a turn of the transfer in slot has ended.
	Moved(slot int)
	// BatchEnd follows a batch of the other two.
	BatchEnd()
}

// Link is one connection. It implements session.Link.
type Link struct {
	*tcpwire.Conn
	up        Receiver
	terms     login.Params
	transfers []transfer // by slot

	// These are the receiving goroutine's.
	request   session.Request
	filling   *transfer // takes the Data-Out that is arriving
	cancelled bool      // an R2T was given up, so data may come that nobody awaits

	_ cpu.CacheLinePad // the next in memory may be another session's
}

// New takes over socket for a session with this window. Run must follow, unless
// New fails and has closed the socket.
func New(socket *net.TCPConn, window int, up Receiver) (*Link, error) {
	slots := session.Slots(window)
	l := &Link{up: up, transfers: make([]transfer, slots)}
	var err error
	l.Conn, err = tcpwire.New(socket, tcpwire.Config{First: pdu.OpLogin, MaxQueue: slots*burstsPerTurn + controlPDUs}, handler{l})
	return l, err
}

// Agree sets what the login has settled, before the session starts.
func (l *Link) Agree(p login.Params) { l.terms = p }

// SendLogin sends a Login Response. The digests begin behind the final one.
func (l *Link) SendLogin(r *login.Reply) {
	if r.Final {
		l.FinishLogin(&r.Header, r.Data, tcpwire.Digests{Header: l.terms.HeaderDigest, Data: l.terms.DataDigest})
	} else {
		l.Send(&r.Header, r.Data)
	}
	l.Kick()
}

// Respond implements session.Link.
func (l *Link) Respond(t *session.Task, h *pdu.Header, data []byte) {
	if t.Dir == device.In {
		h.Set(pdu.DataSN, t.DataSN) // ExpDataSN
	}
	l.Send(h, data)
}

// handler is a Link as its connection sees it.
type handler struct{ *Link }

func solicited(h *pdu.Header) bool { return h.Opcode() == pdu.OpDataOut && h.Get(pdu.TTT) != pdu.NoTag }

func (l handler) Header(h *pdu.Header, _ []byte) (tcpwire.Payload, error) {
	switch n := h.DataLen(); {
	case n > login.MaxTCPData:
		return tcpwire.Payload{}, fmt.Errorf("a %v has %d bytes of data, and the limit is %d", h.Opcode(), n, login.MaxTCPData)
	case solicited(h):
		return l.admit(h)
	}
	return tcpwire.Payload{}, nil
}

func (l handler) PDU(h *pdu.Header, ahs, data []byte) error {
	if solicited(h) {
		l.arrived(h)
		return nil
	}
	l.request = session.Request{Header: h, AHS: ahs, Data: data}
	return l.up.Receive(&l.request)
}

func (l handler) BatchEnd() { l.up.BatchEnd() }

func (l handler) Sent(ids []uint64) {
	for _, id := range ids {
		if id != midTurn {
			l.up.Moved(int(id))
		}
	}
	l.up.BatchEnd()
}
