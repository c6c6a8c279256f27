// Package tcpwire carries iSCSI PDUs on a TCP stream, for both ends: framing,
// padding and digests (RFC 7143, 11.1 and 11.2), in batches and with no
// allocation. It knows nothing of tasks or sequence numbers.
package tcpwire

import (
	"errors"

	"github.com/iserctl/iserctl/internal/wire/wirebuf"
	"github.com/iserctl/iserctl/iscsi/pdu"
)

// MaxBuffered is the longest data segment that can arrive without a Payload to
// go to. A longer one ends the connection.
const MaxBuffered = 256 << 10

// ErrNotISCSI means that the peer began with something other than a login,
// or hung up before its first byte.
var ErrNotISCSI = errors.New("the peer does not speak iSCSI over TCP")

// A PDU was damaged on its way.
var (
	errHeaderDigest = errors.New("a header digest is wrong")
	errDataDigest   = errors.New("a data digest is wrong")
)

// Digests says which CRC32C digests the PDUs carry.
type Digests struct{ Header, Data bool }

// digestLen is the size of a digest. It is sent with its low byte first (RFC 7143, A.4).
const digestLen = 4

// Payload is Len bytes from Offset of a transfer. The transfer is View if that
// is set, and else Bytes, which can pass to and from the socket with no copy.
// The caller has checked the range.
type Payload struct {
	Bytes       []byte
	View        *wirebuf.View
	Offset, Len int
	// Direct, if set, is raised by the bytes that pass with no copy. It is lent as they are.
	Direct *int
}

func (p *Payload) countDirect(n int) {
	if p.Direct != nil {
		*p.Direct += n
	}
}

// next returns the first n bytes of a Payload without a View.
func (p *Payload) next(n int) []byte { return p.Bytes[p.Offset:][:n] }

func (p *Payload) advance(n int) { p.Offset, p.Len = p.Offset+n, p.Len-n }

// Handler is the user of a Conn. Its methods are called with no lock held, may
// call any method of the Conn but Run, and do not keep their arguments. All but
// Sent run on the receiving goroutine. An error ends the connection.
type Handler interface {
	// Header announces a PDU whose header digest has passed, and asks where its
	// data goes. The answer is either the zero Payload, or one of h.DataLen()
	// bytes. That one is filled as the bytes come, so what it holds must not be
	// trusted before PDU is called, and it is lent until then or until Run returns.
	Header(h *pdu.Header, ahs []byte) (Payload, error)
	// PDU delivers the PDU that Header announced, after its data digest has
	// passed. data is nil if it went to a Payload.
	PDU(h *pdu.Header, ahs, data []byte) error
	// BatchEnd follows the calls of PDU that one read brought. A Kick follows it.
	BatchEnd()
	// Sent gives back the Payloads of these Messages, in the order of their
	// queuing. It runs inside a Kick or on the writer, so the peer's answer to a
	// Message can overtake it. What it queues needs no Kick.
	Sent(ids []uint64)
}

// Message is a PDU, or a sequence of data PDUs, whose data is borrowed.
type Message struct {
	Header pdu.Header // the data length is set when it is sent
	Payload
	// Segment, if not 0, cuts the Payload into Data-In or Data-Out PDUs of at most
	// that many bytes. DataSN and BufferOffset count on from those in Header. Only
	// the last PDU has the flags, the status, the StatSN and the residual.
	Segment int
	// ID is passed to Handler.Sent.
	ID uint64
}
