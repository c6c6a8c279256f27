package iscsi

import (
	"context"
	"errors"
	"fmt"

	"github.com/iserctl/iserctl/iscsi/pdu"
	"github.com/iserctl/iserctl/pi"
)

// Dialer connects to one portal over one transport.
type Dialer interface {
	// Dial returns a connection that is ready for login. It may grant less than
	// want. If Dial succeeds, up.Closed will be called; if not, it will not.
	Dial(ctx context.Context, want Limits, up Receiver) (Datamover, error)
	// At returns a Dialer like this one for another "host:port".
	At(addr string) Dialer
	// String returns the portal as "host:port".
	String() string
}

// Limits sizes a connection.
type Limits struct {
	// Depth is the most commands in flight.
	Depth int
	// MaxTransfer is the most bytes that one command moves, tuples included.
	MaxTransfer int
	// MinTransfer, if set, is what was promised before a reconnect. When memory is
	// short, the transport gives up depth to keep it.
	MinTransfer int
	// Memory, if set, is the arena that most buffers lie in.
	Memory []byte
}

// Datamover carries PDUs and moves the data of commands (RFC 5047). Its methods
// never wait for the peer. Only Kick and Cancel may call the Receiver.
//
// One that sees data move may also have the method
//
//	Progress(commands []uint32) uint64
//
// which one goroutine calls now and then, to extend the session's timers. Its result
// changes when data of any command has moved. If it can tell whose, it also sets
// commands[i] to a number that changes with those whose ITT has the low half i.
type Datamover interface {
	// Limits returns what the connection was granted.
	Limits() Limits
	// String describes how data is moved, for display.
	String() string
	// Offer returns the operational keys that belong to this transport.
	Offer(discovery bool) pdu.Text
	// Nudge is called while the first Login Response is late.
	Nudge()
	// Start ends the login phase. It fails if the result does not suit the transport.
	Start(result Keys, discovery bool) error
	// Send queues a PDU that is not a SCSI Command. It copies h and data, and
	// sets the data length. A failure ends the connection.
	Send(h *pdu.Header, data []byte)
	// Command queues a SCSI Command, and borrows the buffers of t until it calls
	// Receiver.Response for that ITT, or Receiver.Closed. The low 16 bits of the
	// ITT are below Limits.Depth and unique among commands in flight.
	// It copies h and ahs. A failure ends the connection.
	Command(h *pdu.Header, ahs []byte, t *Transfer)
	// Cancel ends a command that the target has aborted, as if the SCSI Response
	// h had come for it. It does nothing if the real one has. It is called only
	// from within Receiver.Control.
	Cancel(h *pdu.Header)
	// Kick sends everything that is queued.
	Kick()
	// Close starts to end the connection: in order if cause is nil, else by a
	// reset that drops whatever is queued.
	Close(cause error)
}

// Receiver is a session as its Datamover sees it. No method blocks or keeps its
// arguments. They may be called from several goroutines at once. An error ends
// the connection.
type Receiver interface {
	// Control delivers a PDU that belongs to no command.
	Control(h *pdu.Header, data []byte) error
	// Response delivers the SCSI Response, or the Data-In with status, of a
	// command whose buffers the peer can no longer reach.
	Response(h *pdu.Header, sense []byte, p Placement) error
	// BatchEnd follows one or more calls of the two methods above.
	BatchEnd()
	// Closed is the last call. Nothing can reach any buffer any more.
	Closed(cause error)
}

// Transfer is the data of one command.
type Transfer struct {
	Write bool // the data goes to the target
	Data  []byte
	// Signature is the protection work, if any. Tuples is the second buffer of
	// its pi.Separate layout, and MoreTuples continues it.
	Signature  pi.Signature
	Tuples     []byte
	MoreTuples [][]byte

	// Segments is a scatter list that takes the place of Data, and Offset skips that
	// many bytes of its first element. Blocks may straddle elements.
	Segments [][]byte
	Offset   int
	// Unstable says that the memory may change during the command, as a guest's can.
	// A digest must then be taken from a copy.
	Unstable bool

	// Inline lets a small write travel whole in its command where the standard's keys do not
	// allow that, if the target is iserctl's own and the transport is iSER. The network can deliver
	// such a write late, so set it only if every path to the LUN is in one portal group.
	Inline bool

	// Registered is set by a Datamover that has made a key for this command alone.
	// It is not part of the Placement, because a lost command has none.
	Registered bool
}

// DataLen returns the bytes in Data, or in Segments from Offset on.
func (t *Transfer) DataLen() int {
	n := len(t.Data) - t.Offset
	for _, b := range t.Segments {
		n += len(b)
	}
	return n
}

func (t *Transfer) validate() error {
	first := 0
	if len(t.Segments) > 0 {
		first = len(t.Segments[0])
	}
	switch {
	case len(t.Segments) > 0 && len(t.Data) > 0:
		return errors.New("a transfer has both a buffer and a scatter list")
	case t.Offset < 0 || t.Offset > first:
		return fmt.Errorf("offset %d is outside the first element of a scatter list, which has %d bytes", t.Offset, first)
	}
	return nil
}

// WireLen returns the bytes that cross the wire, which is the command's
// expected data transfer length.
func (t *Transfer) WireLen() int { return t.Signature.WireLen(t.DataLen()) }

// Placement is what a Datamover saw of a Transfer.
type Placement struct {
	// Filled counts the wire bytes of a read that arrived, from the start up to
	// the first hole, or those of a write that the target took. It is -1 if the transport cannot tell.
	Filled int
	PI     pi.Result
	// Direct counts the data bytes that the device or the socket moved to or from
	// the Transfer's own memory. The others were copied.
	Direct       int
	Invalidation Invalidation
}
