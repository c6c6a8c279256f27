package target

import (
	"context"
	"errors"
	"fmt"

	"github.com/iserctl/iserctl/internal/target/device"
	"github.com/iserctl/iserctl/internal/target/login"
	"github.com/iserctl/iserctl/internal/target/rdmarw"
	"github.com/iserctl/iserctl/internal/target/session"
	"github.com/iserctl/iserctl/internal/wire/iserwire"
	"github.com/iserctl/iserctl/iscsi/pdu"
	"github.com/iserctl/iserctl/pi"
	"github.com/iserctl/iserctl/verbs"
)

const (
	// spareMessages is the room, each way, for PDUs outside the window.
	spareMessages = 16
	// requestsPerCommand is one turn of a transfer, and the response.
	requestsPerCommand = rdmarw.MaxChain + 1
	// maxAHSLen is the default of MaxAHSLength (RFC 7145, 6.8).
	maxAHSLen = 256

	frameLen = iserwire.HeaderLen + pdu.HeaderLen
)

// iserCaller is a request for an RDMA connection.
type iserCaller struct{ verbs.Endpoint }

func (t *Target) acceptISER() (caller, error) {
	ep, err := t.listener.Accept()
	return iserCaller{ep}, err
}

// iserLink carries a session over an RDMA connection (RFC 7145). It implements
// session.Link. A Post that fails ends the link by itself, so its error is of
// no use here.
type iserLink struct {
	verbs.Conn
	up                  *conn
	params              verbs.Params
	window, maxInline   int
	sendInvalidate      bool
	baseCoversImmediate bool

	// These are the receiving goroutine's.
	request session.Request
	header  pdu.Header

	// The session's lock guards these.
	mover     *rdmarw.Mover
	transfers []rdmarw.Context // by slot
	transfer  rdmarw.Transfer
	list      [1][]byte
	out       message
}

// open sizes the connection for its device.
func (ep iserCaller) open(c *conn) (link, error) {
	caps := ep.Caps()
	depth := min(maxWindow+session.MaxImmediate, (caps.MaxSendQueue-spareMessages)/requestsPerCommand)
	window := depth - session.MaxImmediate
	regions, regionLen, err := rdmarw.Regions(caps, depth, device.MaxBuffer)
	if window < 1 {
		err = fmt.Errorf("the RDMA device's send queue of %d requests is too short for one command", caps.MaxSendQueue)
	}
	if err != nil {
		ep.Reject()
		return nil, err
	}
	request := ep.Request()
	l := &iserLink{
		up: c, window: window, maxInline: iserwire.MaxInline, sendInvalidate: iserwire.SendInvalidate(request.Private),
		transfers: make([]rdmarw.Context, session.Slots(window)),
	}
	if caps.MaxRegionMemory == 0 { // the provider pins nothing
		l.maxInline = iserwire.MaxSoftInline
	}
	l.params = verbs.Params{
		IRD: min(request.ORD, caps.MaxIRD), ORD: min(request.IRD, caps.MaxORD), Private: iserwire.Private(l.sendInvalidate),
	}
	l.Conn, err = ep.Open(verbs.Config{
		SendQueue: depth*requestsPerCommand + spareMessages, Receives: window + spareMessages,
		SendLen: frameLen + login.MaxReplyData, ReceiveLen: frameLen + maxAHSLen + l.maxInline,
		Regions: regions, RegionLen: regionLen, Memory: c.arena.Bytes(),
	}, l)
	if err != nil {
		return nil, err
	}
	l.mover = rdmarw.NewMover(l.Conn, caps, regionLen)
	return l, nil
}

func (l *iserLink) transport() login.Transport {
	// A signature region needs the whole of a write in its RDMA Read.
	return login.Transport{ISER: true, Window: l.window, MaxInline: l.maxInline, ImmediateData: !l.up.changeable && !l.up.units.HasPI()}
}

func (l *iserLink) Agree(p login.Params) { l.baseCoversImmediate = p.BaseCoversImmediate }

func (l *iserLink) establish(ctx context.Context) error {
	_, err := l.Establish(ctx, l.params)
	return err
}

// Received implements verbs.Handler, with the three methods below.
func (l *iserLink) Received(msg []byte, invalidated verbs.Key) error {
	r, err := l.decode(msg, invalidated)
	if err != nil {
		return err
	}
	return l.up.Receive(r)
}

func (l *iserLink) Completed(id uint64) { l.up.Moved(int(id)) }
func (l *iserLink) BatchEnd()           { l.up.BatchEnd() }
func (l *iserLink) Closed(cause error)  { l.up.Closed(cause) }

// decode splits a Send. The result is valid until the next call. An error is a
// format error, which ends the connection (RFC 7145, 10.1.3.3).
func (l *iserLink) decode(msg []byte, invalidated verbs.Key) (*session.Request, error) {
	if invalidated != 0 {
		return nil, fmt.Errorf("the initiator invalidated the target's key %#x", invalidated)
	}
	r := &l.request
	rest, err := r.Buffers.Decode(msg)
	if err != nil {
		return nil, err
	}
	if len(rest) == pdu.HeaderLen && r.Buffers.Write.Valid {
		// libiscsi 1.19 announces immediate data and sends none. Its write buffer
		// starts at the first byte all the same, so we can fetch the whole.
		if h := (*pdu.Header)(rest); h.Opcode() == pdu.OpCommand {
			l.header = *h
			l.header.SetDataLen(0)
			rest = l.header[:]
		}
	}
	if r.Header, r.AHS, r.Data, err = pdu.Split(rest); err != nil {
		return nil, err
	}
	switch flags, expected := r.Header.Flags(), r.Header.Get(pdu.EDTL); {
	case r.Header.Opcode() != pdu.OpCommand:
	case flags&pdu.FlagRead != 0 && expected > 0 && !r.Buffers.Read.Valid:
		return nil, errors.New("a command that reads has no read STag")
	case flags&pdu.FlagWrite != 0 && expected > uint32(len(r.Data)) && !r.Buffers.Write.Valid:
		return nil, errors.New("a command that writes has neither all of its data nor a write STag")
	}
	return r, nil
}

// SendLogin shares no memory with the session, which is running by the time of
// the last response.
func (l *iserLink) SendLogin(r *login.Reply) {
	_ = l.Post(new(message).build(&r.Header, r.Data, 0))
	l.Kick()
}

func (l *iserLink) Send(h *pdu.Header, data []byte) { _ = l.Post(l.out.build(h, data, 0)) }

func (l *iserLink) Respond(t *session.Task, h *pdu.Header, data []byte) {
	_ = l.Post(l.out.build(h, data, l.keyToInvalidate(t)))
}

// keyToInvalidate returns the STag that the response to t kills, or 0 (RFC 7145, 7.3.2).
func (l *iserLink) keyToInvalidate(t *session.Task) verbs.Key {
	switch {
	case !l.sendInvalidate:
		return 0
	case t.Buffers.Read.Valid:
		return t.Buffers.Read.STag
	}
	return t.Buffers.Write.STag
}

func (l *iserLink) Start(t *session.Task) {
	fetch, remote := t.Dir == device.Out, t.Buffers.Read
	if fetch {
		remote = t.Buffers.Write
		if l.baseCoversImmediate {
			remote.Base += uint64(len(t.Unsolicited))
		}
	}
	l.list[0] = t.Data[len(t.Unsolicited):]
	x := &l.transfer // a literal would be built on the stack, and then copied
	x.Fetch, x.Data, x.Tuples, x.Signature, x.Key, x.Addr = fetch, l.list[:], t.Tuples, t.Signature, remote.STag, remote.Base
	l.transfers[t.Slot].Start(x)
}

func (l *iserLink) Plan(t *session.Task) (session.Step, error) {
	c := &l.transfers[t.Slot]
	switch ok, err := l.mover.Plan(c, uint64(t.Slot)); {
	case err != nil || !ok:
		return session.Stalled, err
	case c.Certain():
		return session.Certain, nil
	}
	return session.Open, nil
}

func (l *iserLink) Move(t *session.Task, _ session.Numbers, response *pdu.Header) {
	var send *verbs.WR
	if response != nil {
		send = &l.out.build(response, nil, l.keyToInvalidate(t))[0]
	}
	_ = l.mover.Post(&l.transfers[t.Slot], send)
}

// Cancel cannot take a work request back.
func (*iserLink) Cancel(*session.Task) bool { return false }

func (l *iserLink) Finish(t *session.Task) (bool, pi.Mismatch, error) {
	return l.mover.Finish(&l.transfers[t.Slot])
}

// message is the memory for building one Send.
type message struct {
	head  [frameLen]byte
	list  [3][]byte
	chain [1]verbs.WR
}

var padding [3]byte

// build returns the Send of a PDU, which is valid until the next call.
func (m *message) build(h *pdu.Header, data []byte, invalidate verbs.Key) []verbs.WR {
	new(iserwire.Header).Encode((*[iserwire.HeaderLen]byte)(m.head[:]))
	*(*pdu.Header)(m.head[iserwire.HeaderLen:]) = *h
	list := append(m.list[:0], m.head[:])
	if len(data) > 0 {
		list = append(list, data, padding[:pdu.Pad(len(data))])
	}
	wr := &m.chain[0]
	wr.Op, wr.Local, wr.RemoteKey = verbs.OpSend, list, invalidate
	return m.chain[:]
}
